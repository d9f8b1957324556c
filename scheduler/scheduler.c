/* scheduler.c: queues, and the life of a job outside a batch. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/macros.h"
#include "scheduler/state.h"

/* Jobs */

void job_fail(struct job *job, enum status status, const struct error *error)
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

bool job_settle(const struct job *job, uint64_t now_ns)
{
    if (!has_ended(job))
        return false;

    struct queue_stats *stats = &job->queue->stats;
    stats->pending -= job->started_ns == 0;
    if (job->status == ST_OK) {
        stats->successes++;
        stats->items += (uint64_t)job->items_taken;
        histogram_add(&stats->queue_ns, duration_bounds_ns, job->started_ns - job->submitted_ns);
        histogram_add(&stats->compute_ns, duration_bounds_ns, now_ns - job->started_ns);
    } else if (job->status == ST_CANCELLED) {
        stats->cancellations++;
    } else {
        stats->failures++;
    }
    return true;
}

/* Moves the queue's late jobs to the list, and notes the deadlines of the others. */
static void take_late_jobs(struct queue *queue, uint64_t now_ns, struct job **late)
{
    struct scheduler *scheduler = queue->scheduler;
    for (struct job *job = queue->waiting.head, *next; job; job = next) {
        next = job->next;
        if (job->deadline_ns == 0 || job->started_ns != 0)
            continue;
        if (job->deadline_ns > now_ns) {
            scheduler->deadline_ns = MIN(scheduler->deadline_ns, job->deadline_ns);
            continue;
        }

        struct error err;
        error_set(&err, "the request's timeout expired after %" PRIu64 " us in the queue",
                  (now_ns - job->submitted_ns) / NS_PER_US);
        job_fail(job, ST_EXPIRED, &err);
        job_settle(job, now_ns);
        job->next = *late;
        *late = job;
    }
}

void jobs_expire(struct scheduler *scheduler, uint64_t now_ns)
{
    if (now_ns < scheduler->deadline_ns)
        return;

    struct job *late = NULL;
    scheduler->deadline_ns = NO_DEADLINE;
    for (struct queue *queue = scheduler->queues; queue; queue = queue->next)
        take_late_jobs(queue, now_ns, &late);
    if (!late)
        return;

    pthread_mutex_unlock(&scheduler->lock);
    for (struct job *next; late; late = next) {
        next = late->next;
        late->done(late);
    }
    pthread_mutex_lock(&scheduler->lock);
}

uint64_t scheduler_expire(struct scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->lock);
    jobs_expire(scheduler, clock_now_ns());
    uint64_t deadline_ns = scheduler->deadline_ns;
    pthread_mutex_unlock(&scheduler->lock);
    return deadline_ns;
}

static enum status check_room(const struct queue *queue, const struct job *job, struct error *err)
{
    size_t limit = queue->scheduler->config.max_queue_requests;
    if (queue->waiting.count >= MAX(limit, 1))
        return fail(err, ST_UNAVAILABLE,
                    "the model's queue is full: %zu requests are waiting (--max-queue-requests)",
                    limit);

    if (job->max_peers > 0 && batcher_count_peers(&queue->waiting, job) >= job->max_peers)
        return fail(err, ST_UNAVAILABLE,
                    "the model's queue is full: %zu requests of this priority are waiting "
                    "(max_queue_size in its configuration)",
                    job->max_peers);
    return ST_OK;
}

enum status scheduler_submit(struct queue *queue, struct job *job, struct error *err)
{
    struct scheduler *scheduler = queue->scheduler;
    job->queue = queue;
    job->submitted_ns = clock_now_ns();

    pthread_mutex_lock(&scheduler->lock);
    enum status status = check_room(queue, job, err);
    if (status == ST_OK) {
        /* A model earns no credit by being idle. */
        queue->service_ns = MAX(queue->service_ns, scheduler->service_ns);
        queue->stats.pending++;
        batcher_add(&queue->waiting, job);
        if (job->deadline_ns != 0)
            scheduler->deadline_ns = MIN(scheduler->deadline_ns, job->deadline_ns);
    }
    pthread_mutex_unlock(&scheduler->lock);

    if (status == ST_OK)
        atomic_store(&scheduler->needs_flush, true);
    return status;
}

void scheduler_flush(struct scheduler *scheduler)
{
    if (atomic_exchange(&scheduler->needs_flush, false))
        workers_wake(scheduler);
}

void scheduler_cancel(struct job *job)
{
    static const struct error cancelled = {"the request was cancelled"};
    struct scheduler *scheduler = job->queue->scheduler;
    bool ends_now = false;

    pthread_mutex_lock(&scheduler->lock);
    if (!has_ended(job)) {
        job_fail(job, ST_CANCELLED, &cancelled);
        ends_now = job_settle(job, clock_now_ns());
    }
    pthread_mutex_unlock(&scheduler->lock);

    if (ends_now)
        job->done(job);
}

/* Queues */

/* Settles the stream counts, and starts the workers that they call for. */
static enum status place(struct scheduler *scheduler, struct queue_policy *policy,
                         struct error *err)
{
    const struct device_set *usual = scheduler->config.devices;
    bool is_choosy = policy->devices.count != usual->count;

    for (size_t i = 0; i < policy->devices.count; i++) {
        struct device *device = policy->devices.serving[i];
        int *streams = &policy->streams[i];
        *streams = *streams > 0 ? MIN(*streams, MAX_STREAMS) : device->stream_count;
        is_choosy |= device != usual->serving[i] || *streams != device->stream_count;

        if (is_choosy)
            scheduler->has_choosy_queues = true;
        TRY(workers_provide(scheduler, device, *streams, err));
    }
    return ST_OK;
}

enum status scheduler_add_queue(struct scheduler *scheduler, const char *name,
                                const struct queue_policy *policy, struct queue **out,
                                struct error *err)
{
    struct queue_policy settled = *policy;
    TRY(place(scheduler, &settled, err));

    struct queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return fail_no_memory(err);
    queue->scheduler = scheduler;
    queue->name = name;
    queue->policy = settled;

    pthread_mutex_lock(&scheduler->lock);
    queue->next = scheduler->queues;
    scheduler->queues = queue;
    pthread_mutex_unlock(&scheduler->lock);

    *out = queue;
    return ST_OK;
}

void scheduler_hurry(struct queue *queue)
{
    pthread_mutex_lock(&queue->scheduler->lock);
    queue->policy.max_delay_ns = 0;
    pthread_mutex_unlock(&queue->scheduler->lock);
    workers_wake(queue->scheduler);
}

void scheduler_remove_queue(struct queue *queue)
{
    if (!queue)
        return;

    struct scheduler *scheduler = queue->scheduler;
    pthread_mutex_lock(&scheduler->lock);
    struct queue **link = &scheduler->queues;
    while (*link != queue)
        link = &(*link)->next;
    *link = queue->next;
    pthread_mutex_unlock(&scheduler->lock);
    free(queue);
}

struct queue_stats scheduler_stats(struct queue *queue)
{
    pthread_mutex_lock(&queue->scheduler->lock);
    struct queue_stats stats = queue->stats;
    pthread_mutex_unlock(&queue->scheduler->lock);
    return stats;
}

void scheduler_tally(struct queue *queue, struct batch_tally *out)
{
    pthread_mutex_lock(&queue->scheduler->lock);
    *out = queue->tally;
    pthread_mutex_unlock(&queue->scheduler->lock);
}

/* The whole */

enum status scheduler_create(const struct scheduler_config *config, struct scheduler **out,
                             struct error *err)
{
    struct scheduler *scheduler = calloc(1, sizeof *scheduler);
    if (!scheduler)
        return fail_no_memory(err);

    scheduler->config = *config;
    scheduler->deadline_ns = NO_DEADLINE;
    pthread_mutex_init(&scheduler->hiring, NULL);
    pthread_mutex_init(&scheduler->lock, NULL);

    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&scheduler->has_work, &monotonic);
    pthread_condattr_destroy(&monotonic);

    enum status status = place(scheduler, &(struct queue_policy){.devices = *config->devices}, err);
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

    workers_end(scheduler);
    for (struct queue *queue = scheduler->queues, *next; queue; queue = next) {
        next = queue->next;
        free(queue);
    }

    pthread_cond_destroy(&scheduler->has_work);
    pthread_mutex_destroy(&scheduler->lock);
    pthread_mutex_destroy(&scheduler->hiring);
    free(scheduler);
}

int64_t scheduler_batch_tokens(const struct scheduler *scheduler)
{
    const struct device_set *devices = scheduler->config.devices;
    int64_t tokens = 0;
    for (size_t i = 0; i < devices->count; i++)
        tokens = MAX(tokens, device_batch_tokens(scheduler, devices->serving[i]));
    return tokens;
}
