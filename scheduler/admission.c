/* admission.c: whether a queue takes a job. All of it needs the lock.
 *
 * A job that would wait too long is refused at once, so that its client can go elsewhere, and so
 * that an overloaded server spends its time on answers that somebody still waits for. */
#include <math.h>

#include "base/clock.h"
#include "base/macros.h"
#include "scheduler/state.h"

static enum status check_cost(const struct job *job, int64_t limit, struct error *err)
{
    for (size_t i = 0; i < job->task_count && limit > 0; i++)
        if (job->tasks[i].item_cost > limit)
            return fail(err, ST_TOO_LARGE,
                        "computing this would take as long as %.3g flops; the limit is %.3g "
                        "(--max-item-flops)",
                        (double)job->tasks[i].item_cost, (double)limit);
    return ST_OK;
}

static enum status check_room(const struct queue *queue, const struct job *job, struct error *err)
{
    size_t limit = QUEUE_LIMIT(queue, max_queue_requests);
    if (queue->waiting.count + queue->gated.count >= MAX(limit, 1))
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

/* How long the queue's devices take to get through that much of its work. Models have equal turns,
 * so each other one gets as much time meanwhile, or all that it needs. Running batches are left
 * out, and so an empty queue has no wait. */
static double estimate_wait_ns(const struct queue *queue, double cost_ahead)
{
    double own_ns = (queue->gated.cost + cost_ahead) * pace_ns_per_cost(&queue->pace);
    double wait_ns = own_ns;
    for (const struct queue *other = queue->scheduler->active; other; other = other->next_active)
        if (other != queue)
            wait_ns += fmin(other->waiting.cost * pace_ns_per_cost(&other->pace), own_ns);
    return wait_ns / (double)queue->policy.devices.count;
}

static enum status check_wait(const struct queue *queue, const struct job *job, uint64_t now_ns,
                              struct error *err)
{
    uint64_t limit_ns = QUEUE_LIMIT(queue, max_queue_ns);
    double bound_ns = limit_ns > 0 ? (double)limit_ns : INFINITY;
    double patience_ns =
        job->deadline_ns > 0 ? (double)(MAX(job->deadline_ns, now_ns) - now_ns) : INFINITY;

    /* Most jobs fit even if they pass none, which takes no walk through the queue to tell. */
    if (estimate_wait_ns(queue, queue->waiting.cost) <= fmin(bound_ns, patience_ns))
        return ST_OK;

    double wait_ns = estimate_wait_ns(queue, batcher_cost_ahead(&queue->waiting, job));
    if (wait_ns > bound_ns)
        return fail(
            err, ST_UNAVAILABLE,
            "the model's queue is full: this request would wait about %.3g s, and the limit "
            "is %g (--max-queue-seconds)",
            wait_ns / NS_PER_SECOND, bound_ns / NS_PER_SECOND);
    if (wait_ns > patience_ns)
        return fail(
            err, ST_EXPIRED,
            "the request's timeout would expire in the queue: it has %.3g s, and would wait "
            "about %.3g",
            patience_ns / NS_PER_SECOND, wait_ns / NS_PER_SECOND);
    return ST_OK;
}

static void begin_round(struct job *job)
{
    job->next_task = 0;
    job->cost = job->cost_left = job_cost(job) + job->round.later_cost;
}

static void activate(struct queue *queue)
{
    struct scheduler *scheduler = queue->scheduler;
    if (!queue->is_active) {
        queue->is_active = true;
        queue->next_active = scheduler->active;
        scheduler->active = queue;
    }
}

static void enqueue(struct queue *queue, struct job *job)
{
    struct scheduler *scheduler = queue->scheduler;
    batcher_add(&queue->waiting, job);
    scheduler->arrivals++;

    /* A model earns no credit by being idle. */
    queue->service_ns = MAX(queue->service_ns, scheduler->service_ns);
    activate(queue);
}

static void note_deadline(const struct job *job)
{
    struct scheduler *scheduler = job->queue->scheduler;
    if (job->deadline_ns != 0 && job->started_ns == 0)
        scheduler->deadline_ns = MIN(scheduler->deadline_ns, job->deadline_ns);
}

enum status queue_admit(struct queue *queue, struct job *job, uint64_t now_ns, struct error *err)
{
    job->queue = queue;
    job->submitted_ns = now_ns;
    begin_round(job);

    TRY(check_cost(job, QUEUE_LIMIT(queue, max_item_cost), err));
    if (!job->is_continuation) {
        TRY(check_room(queue, job, err));
        TRY(check_wait(queue, job, now_ns, err));
    }

    queue->stats.pending++;
    queue->scheduler->job_count++;
    note_deadline(job);
    enqueue(queue, job);
    return ST_OK;
}

void job_stop_waiting(struct job *job)
{
    if (job->is_waiting)
        batcher_remove(job->is_gated ? &job->queue->gated : &job->queue->waiting, job);
    job->is_gated = false;
}

void job_unpause(struct job *job, uint64_t now_ns)
{
    bool was_gated = job->is_gated, is_gated = job->gate && job->gate->is_closed;
    if (!job->is_paused || (was_gated && is_gated))
        return;

    job_stop_waiting(job);
    if (is_gated) {
        job->is_gated = true;
        batcher_add(&job->queue->gated, job);
        activate(job->queue);
    }
    if (is_gated || job->unread_bytes >= MAX_UNREAD_BYTES)
        return;

    uint64_t hurried_ns = job->queue->hurried_since_ns;
    if (hurried_ns != 0 && !was_gated)
        job->hurried_pause_ns += now_ns - MAX(job->paused_since_ns, hurried_ns);

    job->is_paused = false;
    if (job->started_ns != 0)
        job->paused_ns += now_ns - job->paused_since_ns;
    enqueue(job->queue, job);
}

bool job_resume(struct job *job, enum status status, const struct error *error, uint64_t now_ns)
{
    static const struct error too_slow = {
        "the model is being unloaded, and this reply was read too slowly to wait for"};
    job->is_advancing = false;
    if (status != ST_OK)
        job_fail(job, status, error);
    if (job->task_count > 0 && job->hurried_pause_ns >= MAX_HURRIED_PAUSE_NS)
        job_fail(job, ST_UNAVAILABLE, &too_slow);

    if (job->status == ST_OK && job->task_count > 0) {
        begin_round(job);
        note_deadline(job);
        job->is_paused = true;
        job->paused_since_ns = now_ns;
        job_unpause(job, now_ns);
    }
    return job_settle(job, now_ns);
}
