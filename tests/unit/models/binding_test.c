/* A request's way through stages and rounds, on a model that halves its input until it is below 1.
 */
#include <semaphore.h>

#include "base/macros.h"
#include "models/model_ops.h"
#include "scheduler/state.h"
#include "tests/unit/fake_device.h"
#include "tests/unit/harness.h"

#define SLICES 3

static struct fake_device fake;
static struct program *halving;
static struct arena arena;
static struct error err;

/* What the stages have done. */
static struct {
    int slices, rounds, releases;
} seen;

static void release(void *state)
{
    (void)state;
    seen.releases++;
}

static enum status think(struct binding *binding, struct error *error)
{
    (void)error;
    TRY(stage_may_spend(binding, UNBOUNDED_NS));
    binding->release_state = release;
    binding->repeats = ++seen.slices < SLICES;
    return ST_OK;
}

static enum status halve(struct binding *binding, struct error *error)
{
    return stage_bind_program(binding, halving, error);
}

static enum status halve_again(struct binding *binding, struct error *error)
{
    seen.rounds++;
    float value = *(const float *)binding->results[0]->data;
    if (value < 0)
        return fail(error, ST_INVALID, "it is negative");

    binding->inputs[0] = *binding->results[0];
    return value >= 1 ? halve(binding, error) : ST_OK;
}

static const struct port input = {"x", DT_F32, {1, {1}}, false},
                         output = {"y", DT_F32, {1, {1}}, false};

static struct model model_of(const struct stage *stages)
{
    return (struct model){.stages = stages,
                          .config.limits = {GIB, .workspace_bytes = GIB},
                          .name = "m",
                          .inputs = &input,
                          .outputs = &output,
                          .input_count = 1,
                          .output_count = 1};
}

static const struct stage halving_stages[] = {
    {.run = think}, {.run = halve}, {halve_again, .is_graph = true}, {0}};
static struct model inner;

static enum status call_inner(struct binding *binding, struct error *error)
{
    return stage_call_model(binding, &inner, error);
}

static enum status negate(struct binding *binding, struct error *error)
{
    (void)error;
    *(float *)binding->results[0]->data *= -1;
    return ST_OK;
}

/* One request, as the server drives it. */
struct caller {
    float x;
    struct named_tensor input;
    struct request request;
    struct binding binding;
    struct job job;
    sem_t ended;
};

static struct scheduler *scheduler;
static struct queue *queue;

static void start(void)
{
    fake_device_init(&fake, 1);
    struct graph *graph = graph_create(NULL);
    struct value *x = graph_input(graph, "x", DT_F32, &(struct dims){1, {&dim_one}});
    struct value *y = build_binary(graph, FN_MUL, x, graph_scalar(graph, DT_F32, 0.5));
    halving = compile_graph(graph, y, &fake.devices);
    inner = model_of(halving_stages);

    struct scheduler_config config = {&fake.devices, 8, .max_workspace_bytes = GIB};
    ASSERT_OK(scheduler_create(&config, &scheduler, &err));
    ASSERT_OK(scheduler_add_queue(scheduler, "m", &(struct queue_policy){.devices = fake.devices},
                                  &queue, &err));
}

static void finish(struct caller *call)
{
    binding_fini(&call->binding);
    binding_fini(&call->binding);
    scheduler_destroy(scheduler);
    ck_assert_int_eq(seen.releases, 1);
    ck_assert_uint_eq(atomic_load(&halving->references), 1);

    program_release(halving);
    arena_fini(&arena);
    fake_device_fini(&fake);
}

static void begin(struct caller *call, struct model *model, float x)
{
    call->x = x;
    call->input = (struct named_tensor){"x", tensor_dense(&call->x, DT_F32, &input.shape)};
    call->request = (struct request){.inputs = &call->input, .input_count = 1};
    binding_init(&call->binding, model, &call->request, &arena);
    sem_init(&call->ended, 0, 0);
}

static enum stop proceed(struct caller *call, bool may_block)
{
    enum stop stop;
    ASSERT_OK(binding_proceed(&call->binding, may_block, &stop, &err));
    return stop;
}

static size_t bytes_per_round;

static enum status on_round(struct job *job, struct error *error)
{
    struct binding *binding = &CONTAINER_OF(job, struct caller, job)->binding;
    TRY(binding_next_round(binding, error));
    job->tasks = binding->tasks;
    job->task_count = binding->task_count;
    job->unread_bytes += bytes_per_round;
    return ST_OK;
}

static void on_done(struct job *job)
{
    sem_post(&CONTAINER_OF(job, struct caller, job)->ended);
}

static void submit(struct caller *call)
{
    enum stop stop;
    ASSERT_OK(binding_proceed_alone(&call->binding, &stop, &err));
    ck_assert_int_eq(stop, STOP_FOR_GRAPH);

    call->job = (struct job){call->binding.tasks, call->binding.task_count, .advance = on_round,
                             .done = on_done};
    ASSERT_OK(scheduler_submit(queue, &call->job, &err));
    scheduler_flush(scheduler);
}

static enum status outcome(struct caller *call)
{
    sem_wait(&call->ended);
    return call->job.status;
}

static float result(const struct caller *call)
{
    return *(const float *)call->binding.outputs[0].tensor.data;
}

TEST(slow_host_work_waits_for_a_thread_and_comes_in_slices)
{
    start();
    struct caller call;
    begin(&call, &inner, 1);
    ck_assert(proceed(&call, false) == STOP_FOR_HOST && seen.slices == 0);
    for (int i = 1; i < SLICES; i++)
        ck_assert(proceed(&call, true) == STOP_FOR_HOST && seen.slices == i);
    ck_assert(proceed(&call, true) == STOP_FOR_GRAPH && call.binding.task_count == 1);
    finish(&call);
}

TEST(a_job_takes_many_rounds_and_counts_once)
{
    start();
    struct caller call;
    begin(&call, &inner, 24);
    submit(&call);
    ck_assert_int_eq(outcome(&call), ST_OK);
    ck_assert_int_eq(proceed(&call, false), STOP_AT_END);

    ck_assert(result(&call) == 0.75F && seen.rounds == 5);
    struct queue_stats stats = scheduler_stats(queue);
    ck_assert(stats.successes == 1 && stats.batch_items.count == 5 && stats.pending == 0);
    finish(&call);
}

TEST(a_stage_may_be_another_model)
{
    start();
    struct model outer =
        model_of((const struct stage[]){{.run = call_inner}, {.run = negate}, {0}});
    struct caller call;
    begin(&call, &outer, 3);
    submit(&call);
    ck_assert_int_eq(outcome(&call), ST_OK);
    ck_assert_int_eq(proceed(&call, false), STOP_AT_END);
    ck_assert(result(&call) == -0.75F);
    finish(&call);
}

TEST(a_round_that_fails_ends_its_job)
{
    start();
    struct caller call;
    begin(&call, &inner, -8);
    submit(&call);
    ck_assert_int_eq(outcome(&call), ST_INVALID);
    ck_assert_str_eq(call.job.error.text, "it is negative");
    finish(&call);
}

/* Infinity is never halved below 1. Without the gate, the cancel may meet the job in any state. */
TEST_EACH(an_endless_job_can_be_cancelled_in_any_round, 20)
{
    start();
    struct caller call;
    begin(&call, &inner, INFINITY);
    fake_close_gate(&fake);
    submit(&call);
    for (int round = 0; round < _i; round++)
        fake_pass(&fake);

    fake_open_gate(&fake);
    scheduler_cancel(&call.job);
    ck_assert_int_eq(outcome(&call), ST_CANCELLED);
    ck_assert_uint_eq(scheduler_count_jobs(scheduler), 0);
    finish(&call);
}

static void await_pause(const struct job *job)
{
    for (bool is_paused = false; !is_paused; sched_yield()) {
        pthread_mutex_lock(&scheduler->lock);
        is_paused = job->is_paused;
        pthread_mutex_unlock(&scheduler->lock);
    }
}

TEST(unread_output_pauses_a_job_which_is_then_neither_queued_nor_stalled)
{
    start();
    bytes_per_round = MAX_UNREAD_BYTES / 2;
    struct caller call;
    begin(&call, &inner, INFINITY);
    submit(&call);

    for (int rounds = 2; rounds < 5; rounds++) {
        await_pause(&call.job);
        ck_assert_int_eq(seen.rounds, rounds);
        ck_assert(queue->waiting.count == 0 && queue->waiting.cost == 0);
        ck_assert(!scheduler_has_stalled(scheduler, 0));
        scheduler_note_read(&call.job, bytes_per_round);
    }

    await_pause(&call.job);
    scheduler_cancel(&call.job);
    ck_assert_int_eq(outcome(&call), ST_CANCELLED);
    scheduler_note_read(&call.job, MAX_UNREAD_BYTES);
    ck_assert(seen.rounds == 5 && scheduler_count_jobs(scheduler) == 0);
    bytes_per_round = 0;
    finish(&call);
}
