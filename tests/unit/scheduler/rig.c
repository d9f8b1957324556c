#include "tests/unit/scheduler/rig.h"

#include "base/macros.h"

struct fake_device fake, twin;
struct scheduler *scheduler;
struct queue *queue;
struct program *program;
struct arena arena;

static struct device_set devices;
static struct error err;
static struct test_job jobs[64];
static size_t job_count;

struct program *compile_layers(int layers)
{
    struct graph *graph = graph_create(NULL);
    struct dims shape = {2, {graph_symbol(graph, "batch"), dim_constant(graph->dims, WIDTH)}};
    struct value *x = graph_input(graph, "x", DT_F32, &shape);
    struct value *weight = random_constant(graph, (struct shape){2, {WIDTH, WIDTH}}, 1);
    for (int i = 0; i < layers; i++)
        x = build_product(graph, &op_matmul, x, weight, NULL, FN_TANH);
    return compile_graph(graph, x, &devices);
}

struct queue *add_queue(struct queue_policy policy)
{
    struct queue *added;
    if (policy.devices.count == 0)
        policy.devices = devices;
    ASSERT_OK(scheduler_add_queue(scheduler, "model", &policy, &added, &err));
    return added;
}

void start_devices(size_t count, int streams, int layers)
{
    fake_device_init(&fake, streams);
    fake_device_init(&twin, streams);
    strcpy(twin.device.name, "twin");
    devices = (struct device_set){fake.devices.host, {&fake.device, &twin.device}, count};
    program = compile_layers(layers);

    struct scheduler_config config = {&devices, 20, .max_batch_tokens = BATCH_ROWS,
                                      .max_workspace_bytes = GIB};
    ASSERT_OK(scheduler_create(&config, &scheduler, &err));
    queue = add_queue((struct queue_policy){0});
    fake_close_gate(&fake);
    fake_close_gate(&twin);
}

void start(int streams, int layers)
{
    start_devices(1, streams, layers);
}

void finish(void)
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

struct test_job *prepare(struct program *with, int64_t rows)
{
    struct test_job *job = &jobs[job_count];
    job->task = random_task(with, &arena, (struct shape){2, {rows, WIDTH}}, 7);
    job->job = (struct job){.tasks = &job->task, .task_count = 1, .done = on_done};
    sem_init(&job->ended, 0, 0);
    return job;
}

struct test_job *enqueue(struct queue *to, struct test_job *job)
{
    ASSERT_OK(scheduler_submit(to, &job->job, &err));
    job_count++;
    scheduler_flush(scheduler);
    return job;
}

struct test_job *submit_to(struct queue *to, struct program *with, int64_t rows)
{
    return enqueue(to, prepare(with, rows));
}

struct test_job *submit_ranked(int64_t rows, uint64_t priority)
{
    struct test_job *job = prepare(program, rows);
    job->job.priority = priority;
    return enqueue(queue, job);
}

struct test_job *submit(int64_t rows)
{
    return submit_to(queue, program, rows);
}

struct test_job *occupy_stream(int busy_streams)
{
    struct test_job *job = submit(1);
    fake_await(&fake, busy_streams);
    return job;
}

enum status outcome(struct test_job *job)
{
    sem_wait(&job->ended);
    return job->job.status;
}

int64_t rows_of_launch(size_t index)
{
    return fake.log[index].elements / WIDTH;
}
