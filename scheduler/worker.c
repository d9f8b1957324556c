/* worker.c: one thread for each stream, which takes batches and runs them.
 *
 * Workers pull: whichever stream is free takes the next batch, which places work on the least
 * loaded stream with no bookkeeping. A device has more workers than it asks for only if some queue
 * wants them, and they serve only such queues. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/thread.h"
#include "scheduler/state.h"

/* Choosing, with the lock held */

/* The place of the worker's device in the queue's policy, or past its end. */
static size_t place_of(const struct worker *worker, const struct queue *queue)
{
    const struct device_set *devices = &queue->policy.devices;
    size_t place = 0;
    while (place < devices->count && devices->serving[place] != worker->device)
        place++;
    return place;
}

static bool may_serve(const struct worker *worker, const struct queue *queue)
{
    size_t place = place_of(worker, queue);
    if (place == queue->policy.devices.count)
        return false;

    int streams = queue->policy.streams[place];
    return queue->running[place] < streams &&
           worker->rank < MAX(streams, worker->device->stream_count);
}

static struct batch_limits limits_for(const struct worker *worker, const struct queue *queue)
{
    const struct scheduler *scheduler = worker->scheduler;
    return (struct batch_limits){
        .tokens = device_batch_tokens(scheduler, worker->device),
        .workspace_bytes = (int64_t)MIN(scheduler->config.max_workspace_bytes, (size_t)INT64_MAX),
        .items = queue->policy.max_batch_items ? queue->policy.max_batch_items : INT64_MAX,
    };
}

/* When the queue's next batch should leave. */
static uint64_t due_ns(const struct worker *worker, const struct queue *queue)
{
    const struct queue_policy *policy = &queue->policy;
    const struct job *oldest = queue->waiting.head;
    if (policy->max_delay_ns == 0 || worker->scheduler->is_stopping)
        return 0;

    struct batch_limits limits = limits_for(worker, queue);
    if (policy->enough_items > 0)
        limits.items = MIN(limits.items, policy->enough_items);
    if (batcher_has_enough(&queue->waiting, limits))
        return 0;
    return oldest->submitted_ns + policy->max_delay_ns;
}

/* The least served queue that is due, or else NULL and when to look again. */
static struct queue *choose_queue(const struct worker *worker, uint64_t now_ns, uint64_t *wake_ns)
{
    struct queue *best = NULL;
    *wake_ns = NO_DEADLINE;

    for (struct queue *queue = worker->scheduler->queues; queue; queue = queue->next) {
        if (queue->waiting.count == 0 || !may_serve(worker, queue))
            continue;

        uint64_t at_ns = due_ns(worker, queue);
        if (at_ns > now_ns)
            *wake_ns = MIN(*wake_ns, at_ns);
        else if (!best || queue->service_ns < best->service_ns)
            best = queue;
    }
    return best;
}

static void wait_until(struct scheduler *scheduler, uint64_t wake_ns)
{
    struct timespec wake = {(time_t)(wake_ns / NS_PER_SECOND), (long)(wake_ns % NS_PER_SECOND)};
    if (wake_ns == NO_DEADLINE)
        pthread_cond_wait(&scheduler->has_work, &scheduler->lock);
    else
        pthread_cond_timedwait(&scheduler->has_work, &scheduler->lock, &wake);
}

/* NULL once there will be no more work. */
static struct queue *await_queue(const struct worker *worker, uint64_t *now_ns)
{
    struct scheduler *scheduler = worker->scheduler;
    for (;;) {
        while ((*now_ns = clock_now_ns()) >= scheduler->deadline_ns)
            jobs_expire(scheduler, *now_ns);

        uint64_t wake_ns;
        struct queue *queue = choose_queue(worker, *now_ns, &wake_ns);
        if (queue || scheduler->is_stopping)
            return queue;
        wait_until(scheduler, wake_ns);
    }
}

static bool is_work_left(const struct scheduler *scheduler)
{
    const struct queue *queue = scheduler->queues;
    while (queue && queue->waiting.count == 0)
        queue = queue->next;
    return queue != NULL;
}

void workers_wake(struct scheduler *scheduler)
{
    /* One is enough if any will do, since it passes the signal on if it leaves work behind. */
    if (scheduler->has_choosy_queues)
        pthread_cond_broadcast(&scheduler->has_work);
    else
        pthread_cond_signal(&scheduler->has_work);
}

/* Batches */

static void start_batch(struct worker *worker, struct queue *queue, uint64_t now_ns)
{
    struct scheduler *scheduler = worker->scheduler;
    struct job_batch *batch = &worker->batch;
    batcher_take(&queue->waiting, limits_for(worker, queue), batch);
    scheduler->service_ns = MAX(scheduler->service_ns, queue->service_ns);
    queue->running[place_of(worker, queue)]++;

    for (size_t i = 0; i < batch->count; i++) {
        if (batch->jobs[i]->started_ns == 0) {
            batch->jobs[i]->started_ns = now_ns;
            queue->stats.pending--;
        }
    }

    histogram_add(&queue->stats.batch_items, item_bounds, (uint64_t)batch->items);
    meter_update(&worker->meter, now_ns, true);
    worker->started_ns = now_ns;
    worker->batches++;
    worker->peak_workspace_bytes = MAX(worker->peak_workspace_bytes, batch->workspace_bytes);
    if (is_work_left(scheduler))
        workers_wake(scheduler);
}

/* Moves the jobs that have ended to the front of the batch, and returns how many they are. */
static size_t end_batch(struct worker *worker, struct queue *queue, uint64_t started_ns)
{
    struct job_batch *batch = &worker->batch;
    uint64_t now_ns = clock_now_ns();
    queue->service_ns += now_ns - started_ns;
    queue->running[place_of(worker, queue)]--;

    size_t size = (size_t)MIN(batch->items, TALLIED_BATCH_SIZES) - 1;
    queue->tally.sizes[size].count++;
    queue->tally.sizes[size].compute_ns += now_ns - started_ns;
    meter_update(&worker->meter, now_ns, false);

    size_t ended = 0;
    for (size_t i = 0; i < batch->count; i++) {
        struct job *job = batch->jobs[i];
        const struct piece *piece = &batch->pieces[i];
        if (piece->status != ST_OK)
            job_fail(job, piece->status, &piece->error);

        job->items_running -= piece->item_count;
        if (job_settle(job, now_ns))
            batch->jobs[ended++] = job;
    }
    return ended;
}

static void run_batch(struct worker *worker, const struct queue *queue, uint64_t started_ns)
{
    struct job_batch *batch = &worker->batch;
    runner_run(worker->runner, batch->pieces, batch->count);

    struct trace *trace = worker->scheduler->config.trace;
    if (trace_is_on(trace)) {
        struct span span = {SPAN_BATCH, worker->number, started_ns, .end_ns = clock_now_ns()};
        char detail[sizeof span.detail];
        snprintf(detail, sizeof detail, "%" PRId64 " items", batch->items);
        trace_add(trace, span, queue->name, detail);
    }
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    pthread_mutex_t *lock = &worker->scheduler->lock;

    for (;;) {
        uint64_t started_ns;
        pthread_mutex_lock(lock);
        struct queue *queue = await_queue(worker, &started_ns);
        if (queue)
            start_batch(worker, queue, started_ns);
        pthread_mutex_unlock(lock);
        if (!queue)
            return NULL;

        run_batch(worker, queue, started_ns);

        pthread_mutex_lock(lock);
        size_t ended = end_batch(worker, queue, started_ns);
        pthread_mutex_unlock(lock);
        for (size_t i = 0; i < ended; i++)
            worker->batch.jobs[i]->done(worker->batch.jobs[i]);
    }
}

/* Hiring */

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

    const struct scheduler_config *config = &scheduler->config;
    enum status status = runner_create(device, config->devices->host, &worker->runner, err);
    if (status == ST_OK) {
        runner_trace(worker->runner, config->trace, worker->number);
        status = thread_start(&worker->thread, device->name, work, worker, err);
    }
    if (status != ST_OK) {
        runner_destroy(worker->runner);
        free(worker);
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
         rank < count && status == ST_OK; rank++)
        status = add_worker(scheduler, device, rank, err);
    pthread_mutex_unlock(&scheduler->hiring);
    return status;
}

void workers_end(struct scheduler *scheduler)
{
    for (struct worker *worker = scheduler->workers, *next; worker; worker = next) {
        next = worker->next;
        pthread_join(worker->thread, NULL);
        runner_destroy(worker->runner);
        free(worker);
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

uint64_t scheduler_longest_batch_ns(struct scheduler *scheduler)
{
    uint64_t longest_ns = 0;
    pthread_mutex_lock(&scheduler->lock);
    uint64_t now_ns = clock_now_ns();
    for (const struct worker *worker = scheduler->workers; worker; worker = worker->next)
        if (worker->meter.is_busy)
            longest_ns = MAX(longest_ns, now_ns - worker->started_ns);
    pthread_mutex_unlock(&scheduler->lock);
    return longest_ns;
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
