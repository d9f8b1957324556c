/* placement.c: which worker takes which queue's next batch. All of it needs the lock.
 *
 * A worker that is awake and free takes the next batch itself. If there is none, one is woken on
 * the device with the fewest streams at work, and among equals always the same one, whose memory is
 * then warm and the others' untouched. A device has more workers than it asks for only if some
 * queue wants them, and they serve only such queues. A lost device's workers serve none. */
#include <math.h>

#include "base/clock.h"
#include "base/macros.h"
#include "graph/compiler/program.h"
#include "scheduler/state.h"

/* The most that a short job's batch is lengthened to for the sake of larger ones. */
#define BRIEF_BATCH_NS (20.0 * NS_PER_MS)

size_t place_of(const struct worker *worker, const struct queue *queue)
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
    if (place == queue->policy.devices.count || worker->device->is_lost)
        return false;

    int streams = queue->policy.streams[place];
    return queue->running[place] < streams &&
           worker->rank < MAX(streams, worker->device->stream_count);
}

struct batch_limits limits_for(const struct worker *worker, const struct queue *queue)
{
    const struct scheduler *scheduler = worker->scheduler;
    double stream_ns_per_cost = pace_ns_per_cost(&queue->pace) * worker->device->stream_count;
    return (struct batch_limits){
        .tokens = device_batch_tokens(queue, worker->device),
        .workspace_bytes = (int64_t)MIN(scheduler->config.max_workspace_bytes, (size_t)INT64_MAX),
        .items = queue->policy.max_batch_items ? queue->policy.max_batch_items : INT64_MAX,
        .cost = INFINITY,
        .mixed_cost = BRIEF_BATCH_NS / stream_ns_per_cost,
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

/* Whether the worker could take a batch from the queue now. If it could later, this notes when. */
static bool is_ready_for(const struct worker *worker, const struct queue *queue, uint64_t now_ns,
                         uint64_t *wake_ns)
{
    if (!batcher_has_work(&queue->waiting) || !may_serve(worker, queue))
        return false;

    uint64_t at_ns = due_ns(worker, queue);
    if (at_ns > now_ns)
        *wake_ns = MIN(*wake_ns, at_ns);
    return at_ns <= now_ns;
}

void drop_empty_queues(struct scheduler *scheduler)
{
    for (struct queue **link = &scheduler->active, *queue; (queue = *link);) {
        queue->is_active = queue->waiting.count > 0 || queue->gated.count > 0;
        if (queue->is_active)
            link = &queue->next_active;
        else
            *link = queue->next_active;
    }
}

struct queue *choose_queue(const struct worker *worker, uint64_t now_ns, uint64_t *wake_ns)
{
    drop_empty_queues(worker->scheduler);
    struct queue *best = NULL;
    *wake_ns = NO_DEADLINE;

    for (struct queue *queue = worker->scheduler->active; queue; queue = queue->next_active)
        if (is_ready_for(worker, queue, now_ns, wake_ns) &&
            (!best || queue->service_ns < best->service_ns))
            best = queue;
    return best;
}

/* Priorities rank the jobs of one model, and mean nothing to another. */
struct job *choose_interlude(const struct worker *worker, uint64_t now_ns, uint64_t *wake_ns)
{
    const struct turn *suspended = &worker->turn;
    struct job *best = NULL;
    *wake_ns = NO_DEADLINE;

    for (struct queue *queue = worker->scheduler->active; queue; queue = queue->next_active) {
        if (!is_ready_for(worker, queue, now_ns, wake_ns) ||
            (best && best->queue->service_ns <= queue->service_ns))
            continue;

        struct job *job = batcher_find_within(
            &queue->waiting, queue == suspended->queue ? suspended->priority : UINT64_MAX,
            suspended->most_interlude_ns / pace_ns_per_cost(&queue->pace));
        best = job && !job->tasks->program->has_loop ? job : best;
    }
    return best;
}

/* Its device's workers that are running a batch, or are about to look for one. */
static int load_beside(const struct worker *worker)
{
    int load = 0;
    for (const struct worker *other = worker->scheduler->workers; other; other = other->next)
        load += other->device == worker->device && other->wake_ns == AWAKE;
    return load;
}

/* NULL if a free worker will look at the queue in time anyway, or if none is free. */
static struct worker *choose_sleeper(const struct queue *queue)
{
    struct worker *best = NULL;
    for (struct worker *worker = queue->scheduler->workers; worker; worker = worker->next) {
        if (worker->meter.is_busy || !may_serve(worker, queue))
            continue;
        if (worker->wake_ns <= due_ns(worker, queue))
            return NULL;
        if (!best || load_beside(worker) <= load_beside(best))
            best = worker;
    }
    return best;
}

struct worker *call_worker(struct scheduler *scheduler)
{
    for (const struct queue *queue = scheduler->active; queue; queue = queue->next_active) {
        struct worker *worker = batcher_has_work(&queue->waiting) ? choose_sleeper(queue) : NULL;
        if (worker) {
            worker->wake_ns = AWAKE;
            return worker;
        }
    }
    return NULL;
}
