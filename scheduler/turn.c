/* turn.c: a batch's time on a stream, and the interludes for which it is suspended.
 *
 * An interlude is a brief batch of a job that is several times smaller than the suspended batch,
 * and than the job that leads it. It is never suspended itself, so a stream holds two batches at
 * most. How long a loop takes is not known beforehand. So a batch with one counts as no smaller
 * than it has turned out to be so far, and is never an interlude. All of this needs the lock,
 * unless it says otherwise. */
#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/macros.h"
#include "graph/compiler/program.h"
#include "scheduler/state.h"

/* After looking for an interlude in vain, so that a flood of arrivals does not hold a batch up. */
#define LOOKING_INTERVAL_NS NS_PER_MS

static int *running_count(const struct worker *worker, const struct turn *turn)
{
    return &turn->queue->running[place_of(worker, turn->queue)];
}

static void begin(struct worker *worker, struct turn *turn, struct job *leader,
                  struct batch_limits limits, uint64_t now_ns)
{
    struct scheduler *scheduler = worker->scheduler;
    struct queue *queue = leader->queue;
    struct job_batch *batch = &turn->batch;
    batcher_take(&queue->waiting, leader, limits, batch);
    scheduler->service_ns = MAX(scheduler->service_ns, queue->service_ns);

    turn->queue = queue;
    turn->started_ns = now_ns;
    turn->suspended_ns = 0;
    turn->priority = leader->priority;
    turn->most_interlude_ns =
        fmin(batch->cost, leader->cost) * pace_ns_per_cost(&queue->pace) / PASSING_RATIO;
    ++*running_count(worker, turn);

    for (size_t i = 0; i < batch->count; i++) {
        if (batch->jobs[i]->started_ns == 0 && !batch->jobs[i]->round.is_ticket) {
            batch->jobs[i]->started_ns = now_ns;
            queue->stats.pending--;
            queue->stats.running++;
        }
    }

    histogram_add(&queue->stats.batch_items, item_bounds, (uint64_t)batch->items);
    worker->progress_ns = now_ns;
    worker->batches++;
}

static void report_loss(struct worker *finder)
{
    if (!finder->device->is_lost || finder->knows_of_loss)
        return;

    log_error("%s is lost, and gets no more batches", finder->device->name);
    for (struct worker *worker = finder->scheduler->workers; worker; worker = worker->next)
        worker->knows_of_loss |= worker->device == finder->device;
}

/* The CPU's streams share its cores, and a GPU's its processors. */
static int count_busy_streams(const struct worker *worker)
{
    int count = 0;
    for (const struct worker *other = worker->scheduler->workers; other; other = other->next)
        count += other->device == worker->device && other->meter.is_busy;
    return count;
}

/* A job's pieces stand together. A ticket computes nothing, and counts as time in the queue. */
static void log_batch(const struct worker *worker, const struct turn *turn, uint64_t now_ns)
{
    const struct job_batch *batch = &turn->batch;
    for (size_t i = 0; i < batch->count;) {
        const struct job *job = batch->jobs[i];
        int64_t own_items = 0;
        for (; i < batch->count && batch->jobs[i] == job; i++)
            own_items += batch->pieces[i].item_count;
        if (!job->batch_log || job->round.is_ticket)
            continue;

        struct batch_record record = {turn->started_ns, now_ns, batch->items, own_items,
                                      .stream = worker->number};
        snprintf(record.device, sizeof record.device, "%s", worker->device->name);
        batch_log_add(job->batch_log, &record);
    }
}

static size_t end(struct worker *worker, struct turn *turn, uint64_t now_ns)
{
    struct queue *queue = turn->queue;
    struct job_batch *batch = &turn->batch;
    uint64_t spent_ns = now_ns - turn->started_ns - turn->suspended_ns;
    queue->service_ns += spent_ns;
    --*running_count(worker, turn);
    turn->queue = NULL;

    size_t size = (size_t)MIN(batch->items, TALLIED_BATCH_SIZES) - 1;
    queue->tally.sizes[size].count++;
    queue->tally.sizes[size].compute_ns += spent_ns;
    report_loss(worker);
    log_batch(worker, turn, now_ns);

    size_t ended = 0;
    bool is_whole = true;
    for (size_t i = 0; i < batch->count; i++) {
        struct job *job = batch->jobs[i];
        const struct piece *piece = &batch->pieces[i];
        is_whole &= piece->status == ST_OK;
        if (piece->status != ST_OK)
            job_fail(job, piece->status, &piece->error);

        job->items_running -= piece->item_count;
        batcher_release(&queue->waiting, job);
        job->is_advancing =
            job->advance && job->status == ST_OK && !job->is_waiting && job->items_running == 0;
        if (job->is_advancing || job_settle(job, now_ns))
            batch->jobs[ended++] = job;
    }

    /* A batch that stopped early would pass for a fast one. One with a token for each job waits for
     * memory, and would make the prompts in the queue seem slower than they are. */
    if (is_whole && !batch->only_keeps_pace)
        pace_update(&queue->pace, batch->cost, (double)spent_ns / count_busy_streams(worker));
    return ended;
}

static void note_workspace(struct worker *worker, int64_t size_bytes)
{
    worker->peak_workspace_bytes = MAX(worker->peak_workspace_bytes, size_bytes);
}

void turn_begin(struct worker *worker, struct queue *queue, uint64_t now_ns)
{
    struct job *leader = batcher_choose_leader(&queue->waiting);
    begin(worker, &worker->turn, leader, limits_for(worker, queue), now_ns);
    meter_update(&worker->meter, now_ns, true);
    note_workspace(worker, worker->turn.batch.workspace_bytes);

    worker->undisturbed_ns = now_ns + worker->scheduler->config.yield_after_ns;
    worker->arrivals_seen = 0;
}

size_t turn_end(struct worker *worker, uint64_t now_ns)
{
    size_t ended = end(worker, &worker->turn, now_ns);
    meter_update(&worker->meter, now_ns, false);
    return ended;
}

/* Interludes */

bool turn_may_give_way(const struct worker *worker, uint64_t now_ns)
{
    return now_ns >= worker->undisturbed_ns && worker->arrivals_seen != worker->scheduler->arrivals;
}

bool interlude_begin(struct worker *worker, uint64_t now_ns)
{
    /* A suspended batch does not count among those that its model may run at once. */
    --*running_count(worker, &worker->turn);

    struct turn *turn = &worker->turn;
    bool has_loop = turn->batch.pieces[0].task->program->has_loop;
    if (has_loop)
        turn->most_interlude_ns =
            fmax(turn->most_interlude_ns,
                 (double)(now_ns - turn->started_ns - turn->suspended_ns) / PASSING_RATIO);

    uint64_t wake_ns;
    struct job *leader = choose_interlude(worker, now_ns, &wake_ns);
    if (!leader) {
        ++*running_count(worker, &worker->turn);
        worker->undisturbed_ns = now_ns + LOOKING_INTERVAL_NS;
        if (wake_ns == NO_DEADLINE && !has_loop)
            worker->arrivals_seen = worker->scheduler->arrivals;
        return false;
    }

    struct batch_limits limits = limits_for(worker, leader->queue);
    limits.cost = limits.mixed_cost;
    limits.mixed_cost = 0;
    begin(worker, &worker->interlude, leader, limits, now_ns);
    note_workspace(worker,
                   worker->turn.batch.workspace_bytes + worker->interlude.batch.workspace_bytes);

    worker->undisturbed_ns = NO_DEADLINE;
    return true;
}

size_t interlude_end(struct worker *worker, uint64_t now_ns)
{
    uint64_t taken_ns = now_ns - worker->interlude.started_ns;
    worker->turn.suspended_ns += taken_ns;
    ++*running_count(worker, &worker->turn);

    /* The suspended batch has a share of the stream, however long and many the interludes are. */
    uint64_t share_ns = MAX(worker->scheduler->config.yield_after_ns, taken_ns / PASSING_RATIO);
    worker->undisturbed_ns = now_ns + share_ns;
    return end(worker, &worker->interlude, now_ns);
}
