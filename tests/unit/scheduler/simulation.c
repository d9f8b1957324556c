#include "tests/unit/scheduler/simulation.h"

#include "base/macros.h"
#include "graph/compiler/program.h"
#include "tests/unit/harness.h"

/* Not the pace that the scheduler assumes, which it has to learn. */
#define TOKEN_COST 20000000

/* A worker, and what is left of the batches that it has begun. */
struct simulated_stream {
    struct worker worker;
    uint64_t turn_left_ns;
    uint64_t next_event_ns; /* the end of a claim or of an interlude; 0 while it is idle */
};

static struct device cpu = {
    .is_host = true, .stream_count = SIMULATED_STREAMS, .batch_tokens = 512};
static struct program program = {.token_flops = TOKEN_COST};
static struct scheduler scheduler;
static struct queue queues[SIMULATED_MODELS];
static struct simulated_stream streams[SIMULATED_STREAMS];
static uint64_t now_ns;

uint64_t request_work_ns(const struct request *request)
{
    return (uint64_t)(request->texts * request->tokens) * TOKEN_NS;
}

static uint64_t duration_of(const struct job_batch *batch)
{
    return (uint64_t)(batch->cost / TOKEN_COST * TOKEN_NS + 0.5);
}

static void on_done(struct job *job)
{
    struct request *request = CONTAINER_OF(job, struct request, job);
    request->endings++;
    request->ended_ns = now_ns;
    ck_assert(job->status == ST_EXPIRED || job->items_taken == request->texts);
}

static void announce(const struct job_batch *batch, size_t ended)
{
    for (size_t i = 0; i < ended; i++)
        batch->jobs[i]->done(batch->jobs[i]);
}

static void arrive(struct request *request)
{
    int64_t cost = request->tokens * TOKEN_COST;
    request->task = (struct task){&program, .item_count = request->texts, .item_flops = cost,
                                  .item_cost = cost};
    request->job = (struct job){
        .tasks = &request->task,
        .task_count = 1,
        .priority = request->priority,
        .deadline_ns = request->patience_ns ? now_ns + request->patience_ns : 0,
        .done = on_done,
    };

    struct job *job = &request->job;
    enum status status = queue_admit(&queues[request->model], job, now_ns, &job->error);
    request->was_admitted = status == ST_OK;
    job->status = status;
}

static void compute_claim(struct simulated_stream *stream)
{
    uint64_t claim_ns = MIN(stream->turn_left_ns, CLAIM_NS);
    stream->turn_left_ns -= claim_ns;
    stream->next_event_ns = now_ns + claim_ns;
}

/* What a worker's thread does between two stretches of computing. */
static void act(struct simulated_stream *stream)
{
    struct worker *worker = &stream->worker;
    if (worker->interlude.queue)
        announce(&worker->interlude.batch, interlude_end(worker, now_ns));
    else if (worker->turn.queue && stream->turn_left_ns == 0)
        announce(&worker->turn.batch, turn_end(worker, now_ns));
    jobs_expire(&scheduler, now_ns);

    if (!worker->turn.queue) {
        uint64_t wake_ns;
        struct queue *queue = choose_queue(worker, now_ns, &wake_ns);
        stream->next_event_ns = 0;
        if (!queue) {
            for (int i = 0; i < SIMULATED_MODELS; i++)
                ck_assert_uint_eq(queues[i].waiting.count, 0);
            return;
        }
        turn_begin(worker, queue, now_ns);
        stream->turn_left_ns = duration_of(&worker->turn.batch);
    }

    if (turn_may_give_way(worker, now_ns) && interlude_begin(worker, now_ns))
        stream->next_event_ns = now_ns + duration_of(&worker->interlude.batch);
    else
        compute_claim(stream);
}

static void set_up(uint64_t max_queue_ns)
{
    scheduler.config = (struct scheduler_config){
        .max_queue_requests = SIZE_MAX,
        .max_queue_ns = max_queue_ns,
        .yield_after_ns = MS(10),
        .max_workspace_bytes = GIB,
    };
    scheduler.deadline_ns = NO_DEADLINE;
    pthread_mutex_init(&scheduler.lock, NULL);

    for (int i = 0; i < SIMULATED_MODELS; i++) {
        queues[i].scheduler = &scheduler;
        queues[i].policy =
            (struct queue_policy){.devices = {&cpu, {&cpu}, 1}, .streams = {SIMULATED_STREAMS}};
    }
    for (int i = 0; i < SIMULATED_STREAMS; i++) {
        struct worker *worker = &streams[i].worker;
        worker->scheduler = &scheduler;
        worker->next = scheduler.workers;
        worker->device = &cpu;
        worker->rank = i;
        scheduler.workers = worker;
    }
}

uint64_t simulate(struct request *requests, size_t count, uint64_t max_queue_ns)
{
    set_up(max_queue_ns);
    pthread_mutex_lock(&scheduler.lock);

    for (size_t arrived = 0; arrived < count || scheduler.job_count > 0;) {
        now_ns = arrived < count ? requests[arrived].arrival_ns : UINT64_MAX;
        for (int i = 0; i < SIMULATED_STREAMS; i++)
            if (streams[i].next_event_ns != 0)
                now_ns = MIN(now_ns, streams[i].next_event_ns);
        ck_assert_msg(now_ns != UINT64_MAX, "a job is left, and no stream works");

        while (arrived < count && requests[arrived].arrival_ns == now_ns)
            arrive(&requests[arrived++]);
        for (int i = 0; i < SIMULATED_STREAMS; i++)
            if (streams[i].next_event_ns == 0 || streams[i].next_event_ns == now_ns)
                act(&streams[i]);
    }

    pthread_mutex_unlock(&scheduler.lock);
    for (size_t i = 0; i < count; i++)
        ck_assert_int_eq(requests[i].endings, requests[i].was_admitted);
    return now_ns;
}
