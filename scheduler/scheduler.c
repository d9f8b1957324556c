/* scheduler.c: queues, workers, and the life of a job.
 *
 * One lock guards every queue and job. Workers pull: whichever stream is free takes the next batch,
 * which places work on the least loaded stream with no bookkeeping.
 *
 * A job ends when it is neither waiting nor running. Whoever makes that so, with the lock held,
 * calls `done` after letting go of the lock. */
#include "scheduler/scheduler.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/thread.h"
#include "scheduler/batcher.h"

struct queue {
    struct scheduler *scheduler;
    struct queue *next;
    struct batcher waiting;
    struct queue_stats stats;

    /* Stream time used, on a clock that skips the times when the queue was empty. */
    uint64_t service_ns;
};

struct worker {
    struct scheduler *scheduler;
    struct worker *next;
    pthread_t thread;
    struct runner *runner;
    struct batch_limits limits;
    struct job_batch batch;
};

struct scheduler {
    struct scheduler_config config;
    struct worker *workers;

    pthread_mutex_t lock;
    pthread_cond_t has_work;
    struct queue *queues;
    uint64_t service_ns; /* of the queue that was chosen last */
    bool is_stopping;
    atomic_bool needs_flush;
};

/* Jobs, with the lock held */

static void set_failure(struct job *job, enum status status, const struct error *error)
{
    if (job->status != ST_OK)
        return;

    job->status = status;
    job->error = *error;
    atomic_store(&job->abandoned, true);
    if (job->is_waiting)
        batcher_remove(&job->queue->waiting, job);
}

static bool has_ended(const struct job *job)
{
    return !job->is_waiting && job->items_running == 0;
}

static void count_outcome(const struct job *job, uint64_t now_ns)
{
    struct queue_stats *stats = &job->queue->stats;
    stats->pending -= job->started_ns == 0;

    if (job->status == ST_OK) {
        stats->successes++;
        stats->items += (uint64_t)job->items_taken;
        stats->queue_ns += job->started_ns - job->submitted_ns;
        stats->compute_ns += now_ns - job->started_ns;
    } else if (job->status == ST_CANCELLED) {
        stats->cancellations++;
    } else {
        stats->failures++;
    }
}

/* Workers */

static struct queue *least_served_queue(const struct scheduler *scheduler)
{
    struct queue *best = NULL;
    for (struct queue *queue = scheduler->queues; queue; queue = queue->next)
        if (queue->waiting.count > 0 && (!best || queue->service_ns < best->service_ns))
            best = queue;
    return best;
}

/* Blocks until there is a batch, and returns its queue; NULL once there will be no more. */
static struct queue *start_batch(struct worker *worker, uint64_t *started_ns)
{
    struct scheduler *scheduler = worker->scheduler;
    struct queue *queue;

    pthread_mutex_lock(&scheduler->lock);
    while (!(queue = least_served_queue(scheduler)) && !scheduler->is_stopping)
        pthread_cond_wait(&scheduler->has_work, &scheduler->lock);

    if (queue) {
        *started_ns = clock_now_ns();
        batcher_take(&queue->waiting, worker->limits, &worker->batch);
        scheduler->service_ns = MAX(scheduler->service_ns, queue->service_ns);
        queue->stats.batches++;

        for (size_t i = 0; i < worker->batch.count; i++) {
            struct job *job = worker->batch.jobs[i];
            if (job->started_ns == 0) {
                job->started_ns = *started_ns;
                queue->stats.pending--;
            }
        }
        if (least_served_queue(scheduler))
            pthread_cond_signal(&scheduler->has_work);
    }
    pthread_mutex_unlock(&scheduler->lock);
    return queue;
}

static void end_batch(struct job_batch *batch, struct queue *queue, uint64_t started_ns)
{
    size_t ended = 0;

    pthread_mutex_lock(&queue->scheduler->lock);
    uint64_t now_ns = clock_now_ns();
    queue->service_ns += now_ns - started_ns;

    for (size_t i = 0; i < batch->count; i++) {
        struct job *job = batch->jobs[i];
        const struct piece *piece = &batch->pieces[i];
        if (piece->status != ST_OK)
            set_failure(job, piece->status, &piece->error);

        job->items_running -= piece->item_count;
        if (has_ended(job)) {
            count_outcome(job, now_ns);
            batch->jobs[ended++] = job;
        }
    }
    pthread_mutex_unlock(&queue->scheduler->lock);

    for (size_t i = 0; i < ended; i++)
        batch->jobs[i]->done(batch->jobs[i]);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct queue *queue;
    uint64_t started_ns = 0;

    while ((queue = start_batch(worker, &started_ns))) {
        runner_run(worker->runner, worker->batch.pieces, worker->batch.count);
        end_batch(&worker->batch, queue, started_ns);
    }
    return NULL;
}

static enum status add_worker(struct scheduler *scheduler, struct device *device, struct error *err)
{
    const struct scheduler_config *config = &scheduler->config;
    struct worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return fail_no_memory(err);

    worker->scheduler = scheduler;
    worker->limits.tokens =
        config->max_batch_tokens ? config->max_batch_tokens : device->batch_tokens;
    worker->limits.workspace_bytes = (int64_t)MIN(config->max_workspace_bytes, (size_t)INT64_MAX);

    enum status status = runner_create(device, config->devices->host, &worker->runner, err);
    if (status == ST_OK)
        status = thread_start(&worker->thread, device->name, work, worker, err);
    if (status != ST_OK) {
        runner_destroy(worker->runner);
        free(worker);
        return status;
    }

    worker->next = scheduler->workers;
    scheduler->workers = worker;
    return ST_OK;
}

/* The interface */

enum status scheduler_create(const struct scheduler_config *config, struct scheduler **out,
                             struct error *err)
{
    struct scheduler *scheduler = calloc(1, sizeof *scheduler);
    if (!scheduler)
        return fail_no_memory(err);

    scheduler->config = *config;
    pthread_mutex_init(&scheduler->lock, NULL);
    pthread_cond_init(&scheduler->has_work, NULL);

    enum status status = ST_OK;
    for (size_t i = 0; i < config->devices->count; i++) {
        struct device *device = config->devices->serving[i];
        for (int stream = 0; stream < device->stream_count && status == ST_OK; stream++)
            status = add_worker(scheduler, device, err);
    }

    if (status == ST_OK)
        *out = scheduler;
    else
        scheduler_destroy(scheduler);
    return status;
}

void scheduler_destroy(struct scheduler *scheduler)
{
    if (!scheduler)
        return;

    pthread_mutex_lock(&scheduler->lock);
    scheduler->is_stopping = true;
    pthread_cond_broadcast(&scheduler->has_work);
    pthread_mutex_unlock(&scheduler->lock);

    while (scheduler->workers) {
        struct worker *worker = scheduler->workers;
        scheduler->workers = worker->next;
        pthread_join(worker->thread, NULL);
        runner_destroy(worker->runner);
        free(worker);
    }

    while (scheduler->queues) {
        struct queue *queue = scheduler->queues;
        scheduler->queues = queue->next;
        free(queue);
    }

    pthread_cond_destroy(&scheduler->has_work);
    pthread_mutex_destroy(&scheduler->lock);
    free(scheduler);
}

int64_t scheduler_batch_tokens(const struct scheduler *scheduler)
{
    int64_t tokens = 0;
    for (const struct worker *worker = scheduler->workers; worker; worker = worker->next)
        tokens = MAX(tokens, worker->limits.tokens);
    return tokens;
}

enum status scheduler_add_queue(struct scheduler *scheduler, struct queue **out, struct error *err)
{
    struct queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return fail_no_memory(err);
    queue->scheduler = scheduler;

    pthread_mutex_lock(&scheduler->lock);
    queue->next = scheduler->queues;
    scheduler->queues = queue;
    pthread_mutex_unlock(&scheduler->lock);

    *out = queue;
    return ST_OK;
}

enum status scheduler_submit(struct queue *queue, struct job *job, struct error *err)
{
    struct scheduler *scheduler = queue->scheduler;
    size_t limit = scheduler->config.max_queue_requests;
    job->queue = queue;
    job->submitted_ns = clock_now_ns();

    pthread_mutex_lock(&scheduler->lock);
    bool is_full = queue->waiting.count >= MAX(limit, 1);
    if (!is_full) {
        /* A model earns no credit by being idle. */
        queue->service_ns = MAX(queue->service_ns, scheduler->service_ns);
        queue->stats.pending++;
        batcher_add(&queue->waiting, job);
    }
    pthread_mutex_unlock(&scheduler->lock);

    if (is_full)
        return fail(err, ST_UNAVAILABLE,
                    "the model's queue is full: %zu requests are waiting (--max-queue-requests)",
                    limit);
    atomic_store(&scheduler->needs_flush, true);
    return ST_OK;
}

void scheduler_flush(struct scheduler *scheduler)
{
    /* The worker that wakes passes the signal on if it leaves work behind. */
    if (atomic_exchange(&scheduler->needs_flush, false))
        pthread_cond_signal(&scheduler->has_work);
}

void scheduler_cancel(struct job *job)
{
    static const struct error cancelled = {"the request was cancelled"};
    struct scheduler *scheduler = job->queue->scheduler;
    bool ends_now = false;

    pthread_mutex_lock(&scheduler->lock);
    if (!has_ended(job)) {
        set_failure(job, ST_CANCELLED, &cancelled);
        ends_now = has_ended(job);
        if (ends_now)
            count_outcome(job, clock_now_ns());
    }
    pthread_mutex_unlock(&scheduler->lock);

    if (ends_now)
        job->done(job);
}

struct queue_stats scheduler_stats(struct queue *queue)
{
    pthread_mutex_lock(&queue->scheduler->lock);
    struct queue_stats stats = queue->stats;
    pthread_mutex_unlock(&queue->scheduler->lock);
    return stats;
}
