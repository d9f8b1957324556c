/* The fake device's gate holds a stream, so that each test decides what is queued when. */
#include <semaphore.h>

#include "base/clock.h"
#include "base/macros.h"
#include "scheduler/batcher.h"
#include "tests/unit/fake_device.h"
#include "tests/unit/harness.h"

/* A row of this model costs 2 * WIDTH * WIDTH operations, more than the least worth of a token. */
#define WIDTH 724
#define BATCH_ROWS 8

#define HOUR_NS UINT64_C(3600000000000)

static struct fake_device fake, twin;
static struct device_set devices; /* the fake, and the twin if a test asks for it */
static struct scheduler *scheduler;
static struct queue *queue;
static struct program *program;
static struct arena arena;
static struct error err;

static struct test_job {
    struct job job;
    struct task task;
    sem_t ended;
    atomic_int endings;
} jobs[64];
static size_t job_count;

/* Each batch makes `layers` launches. */
static struct program *compile_layers(int layers)
{
    struct graph *graph = graph_create(NULL);
    struct dims shape = {2, {graph_symbol(graph, "batch"), dim_constant(graph->dims, WIDTH)}};
    struct value *x = graph_input(graph, "x", DT_F32, &shape);
    struct value *weight = random_constant(graph, (struct shape){2, {WIDTH, WIDTH}}, 1);
    for (int i = 0; i < layers; i++)
        x = build_product(graph, &op_matmul, x, weight, NULL, FN_TANH);
    return compile_graph(graph, x, &devices);
}

static struct queue *add_queue(struct queue_policy policy)
{
    struct queue *added;
    if (policy.devices.count == 0)
        policy.devices = devices;
    ASSERT_OK(scheduler_add_queue(scheduler, "model", &policy, &added, &err));
    return added;
}

static void start_devices(size_t count, int streams, int layers)
{
    fake_device_init(&fake, streams);
    fake_device_init(&twin, streams);
    strcpy(twin.device.name, "twin");
    devices = (struct device_set){fake.devices.host, {&fake.device, &twin.device}, count};
    program = compile_layers(layers);

    struct scheduler_config config = {&devices, 20, BATCH_ROWS, GIB, NULL};
    ASSERT_OK(scheduler_create(&config, &scheduler, &err));
    queue = add_queue((struct queue_policy){0});
    fake_close_gate(&fake);
    fake_close_gate(&twin);
}

static void start(int streams, int layers)
{
    start_devices(1, streams, layers);
}

/* Also checks that every accepted job has ended exactly once. */
static void finish(void)
{
    fake_open_gate(&fake);
    fake_open_gate(&twin);
    scheduler_destroy(scheduler);
    for (size_t i = 0; i < job_count; i++) {
        ck_assert_int_eq(atomic_load(&jobs[i].endings), 1);
        task_fini(&jobs[i].task);
    }

    program_release(program);
    arena_fini(&arena);
    fake_device_fini(&fake);
    fake_device_fini(&twin);
}

static void on_done(struct job *job)
{
    struct test_job *test_job = CONTAINER_OF(job, struct test_job, job);
    atomic_fetch_add(&test_job->endings, 1);
    sem_post(&test_job->ended);
}

static struct test_job *prepare(struct program *with, int64_t rows)
{
    struct test_job *job = &jobs[job_count];
    job->task = random_task(with, &arena, (struct shape){2, {rows, WIDTH}}, 7);
    job->job = (struct job){.tasks = &job->task, .task_count = 1, .done = on_done};
    sem_init(&job->ended, 0, 0);
    return job;
}

static struct test_job *enqueue(struct queue *to, struct test_job *job)
{
    ASSERT_OK(scheduler_submit(to, &job->job, &err));
    job_count++;
    scheduler_flush(scheduler);
    return job;
}

static struct test_job *submit_to(struct queue *to, struct program *with, int64_t rows)
{
    return enqueue(to, prepare(with, rows));
}

static struct test_job *submit_ranked(int64_t rows, uint64_t priority)
{
    struct test_job *job = prepare(program, rows);
    job->job.priority = priority;
    return enqueue(queue, job);
}

static struct test_job *submit(int64_t rows)
{
    return submit_to(queue, program, rows);
}

static struct test_job *occupy_stream(int busy_streams)
{
    struct test_job *job = submit(1);
    fake_await(&fake, busy_streams);
    return job;
}

static enum status outcome(struct test_job *job)
{
    sem_wait(&job->ended);
    return job->job.status;
}

static int64_t rows_of_launch(size_t index)
{
    return fake.log[index].elements / WIDTH;
}

TEST(jobs_that_queue_behind_a_busy_stream_share_a_batch)
{
    start(1, 1);
    occupy_stream(1);
    submit(2);
    submit(1);
    struct test_job *last = submit(3);
    ck_assert_uint_eq(scheduler_stats(queue).pending, 3);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(last), ST_OK);
    ck_assert_int_eq(rows_of_launch(1), 6);

    struct queue_stats stats = scheduler_stats(queue);
    ck_assert(stats.batch_items.count == 2 && stats.successes == 4 && stats.items == 7 &&
              stats.pending == 0);
    finish();
}

TEST(two_streams_work_at_once_on_one_request)
{
    start(2, 1);
    struct test_job *halves = submit(2 * BATCH_ROWS);
    fake_await(&fake, 2);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(halves), ST_OK);
    ck_assert_int_eq(rows_of_launch(0), BATCH_ROWS);

    /* Its first rows are those of any job, since all have one seed. */
    struct test_job *whole = submit(BATCH_ROWS);
    ck_assert_int_eq(outcome(whole), ST_OK);
    ck_assert_mem_eq(halves->task.outputs[0].data, whole->task.outputs[0].data,
                     whole->task.outputs[0].size_bytes);
    finish();
}

TEST(a_short_query_joins_the_next_batch_of_a_bulk_request)
{
    start(1, 1);
    struct test_job *bulk = submit(10 * BATCH_ROWS);
    fake_await(&fake, 1);
    struct test_job *query = submit(1);

    fake_pass(&fake);
    fake_pass(&fake);
    ck_assert_int_eq(outcome(query), ST_OK);
    ck_assert_int_eq(rows_of_launch(1), BATCH_ROWS);
    ck_assert_int_eq(atomic_load(&bulk->endings), 0);
    finish();
}

TEST(a_short_query_joins_even_an_item_that_fills_the_batch)
{
    start(1, 1);
    occupy_stream(1);
    struct test_job *bulk = prepare(program, 3);
    bulk->task.item_flops *= BATCH_ROWS;
    enqueue(queue, bulk);
    struct test_job *query = submit(1);

    fake_pass(&fake);
    fake_pass(&fake);
    ck_assert_int_eq(rows_of_launch(1), 2);
    ck_assert_int_eq(outcome(query), ST_OK);
    finish();
}

TEST(a_job_of_many_tasks_fills_batches_and_ends_once)
{
    start(1, 1);
    struct task tasks[5];
    for (size_t i = 0; i < COUNT_OF(tasks); i++)
        tasks[i] = random_task(program, &arena, (struct shape){2, {3, WIDTH}}, 7);

    struct test_job *texts = prepare(program, 1);
    texts->job.tasks = tasks;
    texts->job.task_count = COUNT_OF(tasks);
    enqueue(queue, texts);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(texts), ST_OK);
    ck_assert_int_eq(rows_of_launch(0), BATCH_ROWS);
    ck_assert_int_eq(rows_of_launch(1), 15 - BATCH_ROWS);
    for (size_t i = 0; i < COUNT_OF(tasks); i++) {
        ck_assert_mem_eq(tasks[i].outputs->data, tasks[0].outputs->data,
                         tasks[0].outputs->size_bytes);
        task_fini(&tasks[i]);
    }
    finish();
}

TEST(only_equal_programs_share_a_batch)
{
    start(1, 1);
    struct program *other = compile_layers(1);
    occupy_stream(1);
    submit(1);
    struct test_job *odd = submit_to(queue, other, 4);
    submit(2);
    program_release(other);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(odd), ST_OK);
    ck_assert_int_eq(rows_of_launch(1), 3);
    ck_assert_int_eq(rows_of_launch(2), 4);
    finish();
}

TEST(a_busy_model_does_not_starve_another)
{
    start(1, 1);
    struct queue *other = add_queue((struct queue_policy){0});

    struct test_job *busy = submit(10 * BATCH_ROWS);
    fake_await(&fake, 1);
    struct test_job *newcomer = submit_to(other, program, 3);

    fake_pass(&fake);
    fake_pass(&fake);
    ck_assert_int_eq(rows_of_launch(1), 3);
    ck_assert_int_eq(outcome(newcomer), ST_OK);
    ck_assert_int_eq(atomic_load(&busy->endings), 0);
    finish();
}

TEST(a_full_queue_refuses_and_recovers)
{
    start(1, 1);
    occupy_stream(1);
    struct test_job *last = NULL;
    for (int i = 0; i < 20; i++)
        last = submit(1);

    struct test_job *extra = prepare(program, 1);
    ASSERT_FAILS(scheduler_submit(queue, &extra->job, &err), ST_UNAVAILABLE,
                 "20 requests are waiting (--max-queue-requests)");
    task_fini(&extra->task);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(last), ST_OK);
    ck_assert_int_eq(outcome(submit(1)), ST_OK);
    finish();
}

TEST(a_job_cancelled_in_the_queue_is_never_computed)
{
    start(1, 1);
    occupy_stream(1);
    struct test_job *unwanted = submit(3);
    struct test_job *wanted = submit(2);

    scheduler_cancel(&unwanted->job);
    scheduler_cancel(&unwanted->job);
    ck_assert_int_eq(outcome(unwanted), ST_CANCELLED);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(wanted), ST_OK);
    scheduler_cancel(&wanted->job);
    ck_assert_int_eq(rows_of_launch(1), 2);

    struct queue_stats stats = scheduler_stats(queue);
    ck_assert(stats.cancellations == 1 && stats.successes == 2 && stats.pending == 0);
    finish();
}

TEST(a_batch_stops_between_steps_once_all_its_jobs_are_cancelled)
{
    start(1, 5);
    struct test_job *bulk = submit(3 * BATCH_ROWS);
    fake_await(&fake, 1);

    scheduler_cancel(&bulk->job);
    ck_assert_int_eq(atomic_load(&bulk->endings), 0);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(bulk), ST_CANCELLED);
    ck_assert_uint_eq(fake.launch_count, 1);
    finish();
}

TEST(a_batch_goes_on_while_one_of_its_jobs_is_wanted)
{
    start(1, 2);
    occupy_stream(1);
    struct test_job *unwanted = submit(1);
    struct test_job *wanted = submit(1);
    fake_pass(&fake);
    fake_pass(&fake);
    fake_await(&fake, 1);

    scheduler_cancel(&unwanted->job);
    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(unwanted), ST_CANCELLED);
    ck_assert_int_eq(outcome(wanted), ST_OK);
    ck_assert_mem_eq(wanted->task.outputs[0].data, jobs[0].task.outputs[0].data,
                     wanted->task.outputs[0].size_bytes);
    finish();
}

/* Several devices, and their faults */

TEST(a_batch_goes_to_the_device_with_the_fewest_busy_streams)
{
    start_devices(2, 3, 1);
    for (int busy = 1; busy <= 3; busy++) {
        submit(1);
        fake_await(&fake, busy);
        submit(1);
        fake_await(&twin, busy);
    }

    struct test_job *last = submit(1);
    ck_assert_uint_eq(scheduler_stats(queue).pending, 1);
    fake_open_gate(&twin);
    ck_assert_int_eq(outcome(last), ST_OK);
    ck_assert_uint_eq(scheduler_device_stats(scheduler, &twin.device).batches, 4);
    finish();
}

TEST(one_request_spreads_over_every_stream_of_every_device)
{
    start_devices(2, 2, 1);
    submit(4 * BATCH_ROWS);
    fake_await(&fake, 2);
    fake_await(&twin, 2);
    ck_assert_uint_eq(scheduler_stats(queue).batch_items.count, 4);
    finish();
}

static enum status fail_call(struct error *error)
{
    return fail(error, ST_INTERNAL, "a passing fault");
}

TEST(a_device_fault_fails_the_job_with_its_reason)
{
    start(1, 1);
    struct test_job *job = submit(3 * BATCH_ROWS);
    fake_await(&fake, 1);
    fake.check_call = fail_call;

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(job), ST_INTERNAL);
    ck_assert_str_eq(job->job.error.text, "a passing fault");
    ck_assert_uint_eq(scheduler_stats(queue).failures, 1);

    fake.check_call = NULL;
    ck_assert_int_eq(outcome(submit(1)), ST_OK);
    finish();
}

TEST(a_shortage_of_device_memory_fails_only_that_batch)
{
    start(2, 1);
    struct test_job *running = occupy_stream(1);
    fake.is_full = true;

    struct test_job *unlucky = submit(BATCH_ROWS);
    ck_assert_int_eq(outcome(unlucky), ST_UNAVAILABLE);
    ck_assert_str_eq(unlucky->job.error.text, "fake: out of memory");
    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(running), ST_OK);

    fake.is_full = false;
    ck_assert_int_eq(outcome(submit(2 * BATCH_ROWS)), ST_OK);
    ck_assert(scheduler_has_device(scheduler));
    finish();
}

TEST(a_lost_device_fails_its_batch_and_leaves_the_rest_to_the_others)
{
    start_devices(2, 1, 1);
    struct test_job *doomed = occupy_stream(1);
    struct test_job *spared = submit(1);
    fake_await(&twin, 1);
    struct test_job *queued = submit(3 * BATCH_ROWS);

    fake.device.is_lost = true;
    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(doomed), ST_UNAVAILABLE);
    ck_assert_str_eq(doomed->job.error.text, "fake is lost");

    fake_open_gate(&twin);
    ck_assert(outcome(spared) == ST_OK && outcome(queued) == ST_OK && outcome(submit(1)) == ST_OK);
    ck_assert_uint_eq(scheduler_device_stats(scheduler, &fake.device).batches, 1);
    ck_assert(scheduler_has_device(scheduler) && queue_has_device(queue));
    finish();
}

TEST(a_queue_whose_device_is_lost_refuses_while_the_others_serve)
{
    start_devices(2, 1, 1);
    struct queue *placed = add_queue((struct queue_policy){.devices = fake.devices});
    fake.device.is_lost = true;
    fake_open_gate(&twin);

    ck_assert_int_eq(outcome(submit_to(placed, program, 1)), ST_UNAVAILABLE);
    ck_assert_int_eq(outcome(submit(1)), ST_OK);
    ck_assert(scheduler_has_device(scheduler) && !queue_has_device(placed));
    finish();
}

TEST(with_no_device_left_every_job_ends)
{
    start_devices(2, 1, 1);
    struct test_job *bulk = submit(5 * BATCH_ROWS);
    fake_await(&fake, 1);
    fake_await(&twin, 1);
    struct test_job *queued = submit(1);

    fake.device.is_lost = twin.device.is_lost = true;
    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(queued), ST_UNAVAILABLE);
    ck_assert_str_eq(queued->job.error.text, "the model has no device left; lost: fake twin");
    ck_assert_int_eq(atomic_load(&bulk->endings), 0);

    fake_open_gate(&twin);
    ck_assert(outcome(bulk) == ST_UNAVAILABLE && outcome(submit(1)) == ST_UNAVAILABLE);
    ck_assert(!scheduler_has_device(scheduler) && scheduler_stats(queue).pending == 0);
    finish();
}

/* Policies */

TEST(an_urgent_job_goes_first_and_shares_no_batch_with_the_others)
{
    start(1, 1);
    occupy_stream(1);
    struct test_job *humble = submit_ranked(1, 3);
    submit_ranked(2, 2);
    submit_ranked(3, 1);
    submit_ranked(4, 1);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(humble), ST_OK);
    ck_assert(rows_of_launch(1) == 7 && rows_of_launch(2) == 2 && rows_of_launch(3) == 1);
    finish();
}

TEST(a_flood_of_urgent_work_starves_nobody)
{
    start(1, 1);
    occupy_stream(1);
    submit_ranked(3, 9);
    struct test_job *flood = submit_ranked(3 * MAX_PASSES * BATCH_ROWS, 1);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(flood), ST_OK);
    ck_assert_int_eq(rows_of_launch(MAX_PASSES), BATCH_ROWS);
    ck_assert_int_eq(rows_of_launch(MAX_PASSES + 1), 3);
    finish();
}

TEST(a_late_job_is_never_computed)
{
    start(1, 1);
    occupy_stream(1);
    struct test_job *late = prepare(program, 3);
    late->job.deadline_ns = clock_now_ns();
    enqueue(queue, late);
    struct test_job *timely = prepare(program, 2);
    timely->job.deadline_ns = clock_now_ns() + HOUR_NS;
    enqueue(queue, timely);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(late), ST_EXPIRED);
    ck_assert_int_eq(outcome(timely), ST_OK);
    ck_assert_int_eq(rows_of_launch(1), 2);
    finish();
}

TEST(a_job_can_expire_while_every_stream_is_busy)
{
    start(1, 1);
    occupy_stream(1);
    struct test_job *late = prepare(program, 1);
    late->job.deadline_ns = clock_now_ns();
    enqueue(queue, late);
    struct test_job *timely = prepare(program, 1);
    timely->job.deadline_ns = clock_now_ns() + HOUR_NS;
    enqueue(queue, timely);

    ck_assert_uint_eq(scheduler_expire(scheduler), timely->job.deadline_ns);
    ck_assert_int_eq(outcome(late), ST_EXPIRED);
    ck_assert_uint_eq(scheduler_stats(queue).pending, 1);
    finish();
}

TEST(each_priority_has_its_own_limit)
{
    start(1, 1);
    occupy_stream(1);
    submit_ranked(1, 2);

    struct test_job *job = prepare(program, 1);
    job->job.priority = 2;
    job->job.max_peers = 1;
    ASSERT_FAILS(scheduler_submit(queue, &job->job, &err), ST_UNAVAILABLE, "max_queue_size");
    job->job.priority = 1;
    enqueue(queue, job);
    finish();
}

TEST(a_delay_holds_jobs_until_they_are_enough)
{
    start(1, 1);
    struct queue *slow =
        add_queue((struct queue_policy){.max_delay_ns = HOUR_NS, .enough_items = 3});
    fake_open_gate(&fake);
    struct test_job *first = submit_to(slow, program, 2);
    ck_assert_int_eq(outcome(submit(5)), ST_OK);
    ck_assert_uint_eq(scheduler_stats(slow).pending, 1);

    submit_to(slow, program, 1);
    ck_assert_int_eq(outcome(first), ST_OK);
    ck_assert_int_eq(rows_of_launch(1), 3);
    finish();
}

TEST(a_delay_ends)
{
    const uint64_t delay_ns = 2000000;
    start(1, 1);
    fake_open_gate(&fake);

    struct test_job *job =
        submit_to(add_queue((struct queue_policy){.max_delay_ns = delay_ns}), program, 1);
    ck_assert_int_eq(outcome(job), ST_OK);
    ck_assert_uint_ge(job->job.started_ns, job->job.submitted_ns + delay_ns);
    finish();
}

TEST(a_batch_keeps_to_its_limit_on_items)
{
    start(1, 1);
    struct queue *small = add_queue((struct queue_policy){.max_batch_items = 3});
    occupy_stream(1);
    submit_to(small, program, 2);
    submit_to(small, program, 2);

    finish();
    ck_assert(rows_of_launch(1) == 3 && rows_of_launch(2) == 1);
}

TEST(a_queue_gets_more_streams_than_the_device_would_choose)
{
    start(1, 1);
    submit_to(add_queue((struct queue_policy){.streams = {3}}), program, 5 * BATCH_ROWS);
    fake_await(&fake, 3);

    struct device_stats stats = scheduler_device_stats(scheduler, &fake.device);
    ck_assert(stats.streams == 3 && stats.busy_streams == 3);
    finish();
}

TEST(a_queue_with_one_stream_leaves_the_other_free)
{
    start(2, 1);
    struct queue *narrow = add_queue((struct queue_policy){.streams = {1}});
    submit_to(narrow, program, 5 * BATCH_ROWS);
    fake_await(&fake, 1);
    occupy_stream(2);

    ck_assert_uint_eq(scheduler_stats(narrow).batch_items.count, 1);
    finish();
}

TEST(a_queue_placed_on_the_host_needs_no_stream_of_the_accelerator)
{
    start(1, 1);
    struct device *host = fake.devices.host;
    struct queue_policy policy = {.devices = {host, {host}, 1}};
    struct graph *graph = graph_create(NULL);
    struct dims shape = {2, {graph_symbol(graph, "batch"), dim_constant(graph->dims, WIDTH)}};
    struct value *x = graph_input(graph, "x", DT_F32, &shape);
    struct program *on_host =
        compile_graph(graph, build_binary(graph, FN_ADD, x, x), &policy.devices);
    struct queue *placed = add_queue(policy);
    occupy_stream(1);

    ck_assert_int_eq(outcome(submit_to(placed, on_host, 2)), ST_OK);
    ck_assert_uint_eq(scheduler_device_stats(scheduler, host).batches, 1);
    scheduler_remove_queue(placed);
    program_release(on_host);
    finish();
}
