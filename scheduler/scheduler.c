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
    job->is_paused = false;
    atomic_store(&job->abandoned, true);
    job_stop_waiting(job);
}

static bool has_ended(const struct job *job)
{
    return !job->is_waiting && !job->is_advancing && !job->is_paused && job->items_running == 0;
}

bool job_settle(const struct job *job, uint64_t now_ns)
{
    if (!has_ended(job))
        return false;

    struct queue_stats *stats = &job->queue->stats;
    job->queue->scheduler->job_count--;
    stats->pending -= job->started_ns == 0;
    stats->running -= job->started_ns != 0;
    if (job->status == ST_OK) {
        stats->successes++;
        stats->items += (uint64_t)job->items_taken;
        histogram_add(&stats->queue_ns, duration_bounds_ns, job->started_ns - job->submitted_ns);
        histogram_add(&stats->compute_ns, duration_bounds_ns,
                      now_ns - job->started_ns - job->paused_ns);
    } else if (job->status == ST_CANCELLED) {
        stats->cancellations++;
    } else {
        stats->failures++;
    }
    return true;
}

/* The list is linked by `next`. Lets go of the lock meanwhile, unless it is empty. */
static void announce_ended(struct scheduler *scheduler, struct job *ended)
{
    if (!ended)
        return;

    pthread_mutex_unlock(&scheduler->lock);
    for (struct job *next; ended; ended = next) {
        next = ended->next;
        ended->done(ended);
    }
    pthread_mutex_lock(&scheduler->lock);
}

/* Fails a waiting job, and adds it to the list unless some of its items are running. */
static void drop_job(struct job *job, enum status status, const struct error *error,
                     struct job **ended)
{
    job_fail(job, status, error);
    if (job_settle(job, clock_now_ns())) {
        job->next = *ended;
        *ended = job;
    }
}

/* Moves the late jobs to the list, and notes the deadlines of the others. */
static void take_late_jobs(struct scheduler *scheduler, const struct batcher *jobs, uint64_t now_ns,
                           struct job **late)
{
    for (struct job *job = jobs->head, *next; job; job = next) {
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
        drop_job(job, ST_EXPIRED, &err, late);
    }
}

void jobs_expire(struct scheduler *scheduler, uint64_t now_ns)
{
    if (now_ns < scheduler->deadline_ns)
        return;

    struct job *late = NULL;
    scheduler->deadline_ns = NO_DEADLINE;
    for (struct queue *queue = scheduler->active; queue; queue = queue->next_active) {
        take_late_jobs(scheduler, &queue->waiting, now_ns, &late);
        take_late_jobs(scheduler, &queue->gated, now_ns, &late);
    }
    announce_ended(scheduler, late);
}

static bool are_all_lost(const struct device_set *devices)
{
    for (size_t i = 0; i < devices->count; i++)
        if (!devices->serving[i]->is_lost)
            return false;
    return true;
}

void jobs_fail_stranded(struct scheduler *scheduler)
{
    struct job *stranded = NULL;
    for (struct queue *queue = scheduler->active; queue; queue = queue->next_active) {
        const struct device_set *devices = &queue->policy.devices;
        if (queue->waiting.count == 0 || !are_all_lost(devices))
            continue;

        struct error err;
        error_set(&err, "the model has no device left; lost:");
        for (size_t i = 0; i < devices->count; i++)
            error_append(&err, " %s", devices->serving[i]->name);
        while (queue->waiting.head)
            drop_job(queue->waiting.head, ST_UNAVAILABLE, &err, &stranded);
    }
    announce_ended(scheduler, stranded);
}

uint64_t scheduler_expire(struct scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->lock);
    jobs_expire(scheduler, clock_now_ns());
    uint64_t deadline_ns = scheduler->deadline_ns;
    pthread_mutex_unlock(&scheduler->lock);
    return deadline_ns;
}

enum status scheduler_submit(struct queue *queue, struct job *job, struct error *err)
{
    struct scheduler *scheduler = queue->scheduler;
    pthread_mutex_lock(&scheduler->lock);
    enum status status = queue_admit(queue, job, clock_now_ns(), err);
    pthread_mutex_unlock(&scheduler->lock);
    return status;
}

void scheduler_flush(struct scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->lock);
    jobs_fail_stranded(scheduler);
    struct worker *worker = call_worker(scheduler);
    pthread_mutex_unlock(&scheduler->lock);
    worker_wake(worker);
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

/* A worker pauses a job with the lock held, so it either sees the new count, or has paused the job
 * by the time that this has the lock. */
void scheduler_note_read(struct job *job, size_t size_bytes)
{
    if (atomic_fetch_sub(&job->unread_bytes, size_bytes) >= MAX_UNREAD_BYTES)
        scheduler_reconsider(job);
}

void scheduler_reconsider(struct job *job)
{
    struct scheduler *scheduler = job->queue->scheduler;
    pthread_mutex_lock(&scheduler->lock);
    job_unpause(job, clock_now_ns());
    pthread_mutex_unlock(&scheduler->lock);
    scheduler_flush(scheduler);
}

/* Queues */

/* Settles the stream counts, and starts the workers that they call for. */
static enum status place(struct scheduler *scheduler, struct queue_policy *policy,
                         struct error *err)
{
    for (size_t i = 0; i < policy->devices.count; i++) {
        struct device *device = policy->devices.serving[i];
        int *streams = &policy->streams[i];
        *streams = *streams > 0 ? MIN(*streams, MAX_STREAMS) : device->stream_count;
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
    queue->hurried_since_ns = clock_now_ns();
    pthread_mutex_unlock(&queue->scheduler->lock);
    scheduler_flush(queue->scheduler);
}

void scheduler_remove_queue(struct queue *queue)
{
    if (!queue)
        return;

    struct scheduler *scheduler = queue->scheduler;
    pthread_mutex_lock(&scheduler->lock);
    drop_empty_queues(scheduler);
    struct queue **link = &scheduler->queues;
    while (*link != queue)
        link = &(*link)->next;
    *link = queue->next;
    pthread_mutex_unlock(&scheduler->lock);
    free(queue);
}

void scheduler_count_job(struct queue *queue, int64_t items, uint64_t compute_ns)
{
    struct queue_stats *stats = &queue->stats;
    int64_t size = MIN(MAX(items, 1), TALLIED_BATCH_SIZES) - 1;

    pthread_mutex_lock(&queue->scheduler->lock);
    stats->successes++;
    stats->items += (uint64_t)items;
    histogram_add(&stats->queue_ns, duration_bounds_ns, 0);
    histogram_add(&stats->compute_ns, duration_bounds_ns, compute_ns);
    histogram_add(&stats->batch_items, item_bounds, (uint64_t)items);
    queue->tally.sizes[size].count++;
    queue->tally.sizes[size].compute_ns += compute_ns;
    pthread_mutex_unlock(&queue->scheduler->lock);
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

    workers_end(scheduler);
    for (struct queue *queue = scheduler->queues, *next; queue; queue = next) {
        next = queue->next;
        free(queue);
    }

    pthread_mutex_destroy(&scheduler->lock);
    pthread_mutex_destroy(&scheduler->hiring);
    free(scheduler);
}

bool scheduler_has_device(const struct scheduler *scheduler)
{
    return !are_all_lost(scheduler->config.devices);
}

bool queue_has_device(const struct queue *queue)
{
    return !are_all_lost(&queue->policy.devices);
}

size_t scheduler_count_jobs(struct scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->lock);
    size_t count = scheduler->job_count;
    pthread_mutex_unlock(&scheduler->lock);
    return count;
}

int64_t queue_batch_tokens(const struct queue *queue)
{
    const struct device_set *devices = &queue->policy.devices;
    int64_t tokens = 0;
    for (size_t i = 0; i < devices->count; i++)
        tokens = MAX(tokens, device_batch_tokens(queue, devices->serving[i]));
    return tokens;
}
