/* worker.c: one thread for each stream, which takes batches and runs them. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/spin.h"
#include "base/thread.h"
#include "scheduler/state.h"

/* Waiting, with the lock held */

void worker_wake(struct worker *worker)
{
    if (worker)
        pthread_cond_signal(&worker->is_called);
}

/* A wake-up is a large part of a short request on an accelerator. The CPU's workers do not spin,
 * since they hold no core to do it on. Lets go of the lock meanwhile. */
static void spin_until_called(struct worker *worker)
{
    pthread_mutex_unlock(&worker->scheduler->lock);
    for (uint64_t since_ns = 0; worker->wake_ns != AWAKE && spin(&since_ns);)
        continue;
    pthread_mutex_lock(&worker->scheduler->lock);
}

static void sleep_until_due(struct worker *worker)
{
    struct scheduler *scheduler = worker->scheduler;
    for (uint64_t ns; (ns = worker->wake_ns) != AWAKE && !scheduler->is_stopping;) {
        struct timespec wake = {(time_t)(ns / NS_PER_SECOND), (long)(ns % NS_PER_SECOND)};
        if (ns == NO_DEADLINE)
            pthread_cond_wait(&worker->is_called, &scheduler->lock);
        else if (pthread_cond_timedwait(&worker->is_called, &scheduler->lock, &wake) != 0)
            break;
    }
    worker->wake_ns = AWAKE;
}

/* Returns a time at which no waiting job is late. Lets go of the lock meanwhile. */
static uint64_t expire_until_now(struct scheduler *scheduler)
{
    uint64_t now_ns;
    while ((now_ns = clock_now_ns()) >= scheduler->deadline_ns)
        jobs_expire(scheduler, now_ns);
    return now_ns;
}

/* NULL once there will be no more work. */
static struct queue *await_queue(struct worker *worker, uint64_t *now_ns)
{
    struct scheduler *scheduler = worker->scheduler;
    for (;;) {
        sleep_until_due(worker);
        jobs_fail_stranded(scheduler);
        *now_ns = expire_until_now(scheduler);

        uint64_t wake_ns;
        struct queue *queue = choose_queue(worker, *now_ns, &wake_ns);
        if (queue || scheduler->is_stopping)
            return queue;

        worker->wake_ns = wake_ns;
        worker_wake(call_worker(scheduler));
        if (!worker->device->is_host && wake_ns == NO_DEADLINE)
            spin_until_called(worker);
    }
}

/* Batches */

/* The job belongs to this worker meanwhile, since nothing but its end of a batch sets it advancing.
 * Returns whether it has ended. */
static bool advance(struct scheduler *scheduler, struct job *job)
{
    struct error err;
    enum status status = job->advance(job, &err);

    pthread_mutex_lock(&scheduler->lock);
    bool has_ended = job_resume(job, status, &err, clock_now_ns());
    pthread_mutex_unlock(&scheduler->lock);
    return has_ended;
}

/* With no lock held, but `end` is called with it. */
static void run_turn(struct worker *worker, struct turn *turn,
                     size_t (*end)(struct worker *worker, uint64_t now_ns))
{
    struct job_batch *batch = &turn->batch;
    runner_run(worker->runner, batch->pieces, batch->count);

    struct trace *trace = worker->scheduler->config.trace;
    if (trace_is_on(trace)) {
        struct span span = {SPAN_BATCH, worker->number, turn->started_ns, .end_ns = clock_now_ns()};
        char detail[sizeof span.detail];
        snprintf(detail, sizeof detail, "%" PRId64 " items", batch->items);
        trace_add(trace, span, turn->queue->name, detail);
    }

    pthread_mutex_lock(&worker->scheduler->lock);
    size_t ended = end(worker, clock_now_ns());
    pthread_mutex_unlock(&worker->scheduler->lock);
    for (struct job **job = batch->jobs; job < batch->jobs + ended; job++)
        if (!(*job)->is_advancing || advance(worker->scheduler, *job))
            (*job)->done(*job);
}

static bool is_due_to_give_way(struct yield *yield)
{
    struct worker *worker = CONTAINER_OF(yield, struct worker, yield);
    uint64_t now_ns = clock_now_ns();
    atomic_store_explicit(&worker->progress_ns, now_ns, memory_order_relaxed);
    return turn_may_give_way(worker, now_ns);
}

static void give_way(struct yield *yield)
{
    struct worker *worker = CONTAINER_OF(yield, struct worker, yield);
    struct scheduler *scheduler = worker->scheduler;

    pthread_mutex_lock(&scheduler->lock);
    bool has_begun = interlude_begin(worker, expire_until_now(scheduler));
    pthread_mutex_unlock(&scheduler->lock);
    if (!has_begun)
        return;

    /* This worker will not look at the queues soon, and the interlude may have left a round. */
    run_turn(worker, &worker->interlude, interlude_end);
    scheduler_flush(scheduler);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    pthread_mutex_t *lock = &worker->scheduler->lock;

    for (;;) {
        uint64_t now_ns;
        pthread_mutex_lock(lock);
        struct queue *queue = await_queue(worker, &now_ns);
        if (queue)
            turn_begin(worker, queue, now_ns);
        struct worker *next = call_worker(worker->scheduler);
        pthread_mutex_unlock(lock);
        worker_wake(next);
        if (!queue)
            return NULL;

        run_turn(worker, &worker->turn, turn_end);
    }
}

/* Hiring */

static void init_monotonic(pthread_cond_t *condition)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

static void worker_destroy(struct worker *worker)
{
    runner_destroy(worker->runner);
    pthread_cond_destroy(&worker->is_called);
    free(worker);
}

static enum status add_worker(struct scheduler *scheduler, struct device *device, int rank,
                              struct error *err)
{
    struct worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return fail_no_memory(err);

    worker->scheduler = scheduler;
    worker->next = scheduler->workers;
    worker->device = device;
    worker->rank = rank;
    worker->number = worker->next ? worker->next->number + 1 : 0;
    worker->wake_ns = NO_DEADLINE;
    worker->yield = (struct yield){is_due_to_give_way, give_way};
    init_monotonic(&worker->is_called);

    const struct scheduler_config *config = &scheduler->config;
    enum status status = runner_create(device, config->devices->host, &worker->runner, err);
    if (status == ST_OK) {
        runner_trace(worker->runner, config->trace, worker->number);
        runner_set_yield(worker->runner, &worker->yield);
        status = thread_start(&worker->thread, device->name, work, worker, err);
    }
    if (status != ST_OK) {
        worker_destroy(worker);
        return status;
    }

    pthread_mutex_lock(&scheduler->lock);
    scheduler->workers = worker;
    pthread_mutex_unlock(&scheduler->lock);
    return ST_OK;
}

enum status workers_provide(struct scheduler *scheduler, struct device *device, int count,
                            struct error *err)
{
    enum status status = ST_OK;
    pthread_mutex_lock(&scheduler->hiring);
    for (int rank = scheduler_device_stats(scheduler, device).streams;
         rank < count && status == ST_OK && !device->is_lost; rank++)
        status = add_worker(scheduler, device, rank, err);
    pthread_mutex_unlock(&scheduler->hiring);
    return status;
}

void workers_end(struct scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->lock);
    scheduler->is_stopping = true;
    for (struct worker *worker = scheduler->workers; worker; worker = worker->next)
        worker_wake(worker);
    pthread_mutex_unlock(&scheduler->lock);

    for (struct worker *worker = scheduler->workers; worker; worker = worker->next)
        pthread_join(worker->thread, NULL);
    for (struct worker *worker = scheduler->workers, *next; worker; worker = next) {
        next = worker->next;
        worker_destroy(worker);
    }
}

/* Questions */

struct device_stats scheduler_device_stats(struct scheduler *scheduler, const struct device *device)
{
    struct device_stats stats = {0};
    pthread_mutex_lock(&scheduler->lock);
    for (struct worker *worker = scheduler->workers; worker; worker = worker->next) {
        if (worker->device != device)
            continue;

        meter_update(&worker->meter, clock_now_ns(), worker->meter.is_busy);
        stats.streams++;
        stats.busy_streams += worker->meter.is_busy;
        stats.batches += worker->batches;
        stats.busy_ns += worker->meter.busy_ns;
        stats.load += worker->meter.load;
        stats.peak_workspace_bytes += worker->peak_workspace_bytes;
    }
    pthread_mutex_unlock(&scheduler->lock);

    stats.load /= MAX(stats.streams, 1);
    return stats;
}

bool scheduler_has_stalled(struct scheduler *scheduler, uint64_t patience_ns)
{
    bool has_stalled = false;
    pthread_mutex_lock(&scheduler->lock);
    uint64_t now_ns = clock_now_ns();
    for (const struct worker *worker = scheduler->workers; worker; worker = worker->next)
        has_stalled |= worker->meter.is_busy && worker->progress_ns + patience_ns < now_ns;
    pthread_mutex_unlock(&scheduler->lock);
    return has_stalled;
}

const struct device *scheduler_stream_device(struct scheduler *scheduler, uint32_t number)
{
    pthread_mutex_lock(&scheduler->lock);
    const struct worker *worker = scheduler->workers;
    while (worker && worker->number != number)
        worker = worker->next;
    pthread_mutex_unlock(&scheduler->lock);
    return worker ? worker->device : NULL;
}
