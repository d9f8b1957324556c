#include "scheduler/batcher.h"

#include <math.h>

#include "base/macros.h"
#include "graph/compiler/program.h"

/* What a "token" is worth where a model has few weights or none, as the built-in ones: about that
 * of a very small encoder. */
#define LEAST_TOKEN_FLOPS 1000000

/* What is left to fill. */
struct room {
    int64_t flops;
    int64_t workspace_bytes;
    int64_t items;
    double cost;
    size_t pieces;
    bool stretches; /* for one more item, however large */
};

/* A job that has more of a long task to do keeps its place, which is near the head. The others take
 * turns. Returns the job to stand before, or NULL. */
static struct job *place_for(const struct batcher *batcher, const struct job *job)
{
    bool is_returning = job->items_taken > 0 && job->round.is_ordered && !job->round.keeps_pace;
    struct job *next = is_returning ? batcher->head : NULL;
    while (next && next->submitted_ns <= job->submitted_ns)
        next = next->next;
    return next;
}

void batcher_add(struct batcher *batcher, struct job *job)
{
    job->is_waiting = true;
    job->next = place_for(batcher, job);
    job->previous = job->next ? job->next->previous : batcher->tail;
    *(job->previous ? &job->previous->next : &batcher->head) = job;
    *(job->next ? &job->next->previous : &batcher->tail) = job;
    batcher->count++;
    batcher->cost += job->cost_left;
}

void batcher_release(struct batcher *batcher, struct job *job)
{
    batcher->held_count -= job->is_held;
    job->is_held = false;
}

void batcher_remove(struct batcher *batcher, struct job *job)
{
    batcher_release(batcher, job);
    job->is_waiting = false;
    *(job->previous ? &job->previous->next : &batcher->head) = job->next;
    *(job->next ? &job->next->previous : &batcher->tail) = job->previous;
    batcher->count--;

    /* Rounding errors end with the last job. */
    batcher->cost = batcher->count > 0 ? batcher->cost - job->cost_left : 0;
}

size_t batcher_count_peers(const struct batcher *batcher, const struct job *job)
{
    size_t count = 0;
    for (const struct job *at = batcher->head; at; at = at->next)
        count += at->priority == job->priority && at->started_ns == 0;
    return count;
}

/* Order */

static bool is_far_smaller(double cost, double other_cost)
{
    return cost * PASSING_RATIO <= other_cost;
}

static bool passes(const struct job *later, const struct job *earlier)
{
    if (later->priority != earlier->priority)
        return later->priority < earlier->priority;
    return is_far_smaller(later->cost_left, earlier->cost_left);
}

double batcher_cost_ahead(const struct batcher *batcher, const struct job *job)
{
    double cost = 0;
    for (const struct job *at = batcher->head; at; at = at->next)
        cost += passes(job, at) ? 0 : at->cost_left;
    return cost;
}

struct job *batcher_find_within(const struct batcher *batcher, uint64_t priority, double cost)
{
    struct job *first = NULL;
    for (struct job *job = batcher->head; job; job = job->next)
        if (!job->is_held && job->priority <= priority && job->cost_left <= cost &&
            (!first || passes(job, first)))
            first = job;
    return first;
}

struct job *batcher_choose_leader(struct batcher *batcher)
{
    struct job *oldest = batcher->head;
    while (oldest->is_held)
        oldest = oldest->next;

    struct job *leader =
        batcher->passes < MAX_PASSES ? batcher_find_within(batcher, UINT64_MAX, INFINITY) : oldest;
    batcher->passes = leader == oldest ? 0 : batcher->passes + 1;
    return leader;
}

static bool may_join(const struct job *job, const struct program *program, bool keeps_pace)
{
    return !job->is_held && job->tasks->program == program && job->round.keeps_pace == keeps_pace;
}

/* The job that would lead if none kept pace, or NULL. */
static struct job *find_unpaced(const struct batcher *batcher, const struct program *program)
{
    struct job *first = NULL;
    for (struct job *job = batcher->head; job; job = job->next)
        if (may_join(job, program, false) && (!first || passes(job, first)))
            first = job;
    return first;
}

/* Filling a batch */

static struct room empty_room(const struct program *program, struct batch_limits limits)
{
    int64_t token_flops = MAX(program->token_flops, LEAST_TOKEN_FLOPS);
    return (struct room){saturating_mul(limits.tokens, token_flops),
                         limits.workspace_bytes,
                         limits.items,
                         limits.cost,
                         MAX_PIECES,
                         .stretches = true};
}

/* No item is free, so that even a job with no arithmetic has a size. */
static double item_cost(const struct task *task)
{
    return (double)MAX(task->item_cost, 1);
}

double job_cost(const struct job *job)
{
    double cost = 0;
    for (const struct task *task = job->tasks; task < job->tasks + job->task_count; task++)
        cost += (double)task->item_count * item_cost(task);
    return cost;
}

static int64_t items_that_fit(const struct task *task, struct room room)
{
    int64_t count = MIN(room.flops / task->item_flops,
                        room.workspace_bytes / MAX(task->item_workspace_bytes, 1));
    count = MIN(count, room.items);

    double affordable = room.cost / item_cost(task);
    return affordable < (double)count ? (int64_t)fmax(affordable, 0) : count;
}

static void occupy(struct room *room, const struct task *task, int64_t count)
{
    room->flops -= count * task->item_flops;
    room->workspace_bytes -= count * task->item_workspace_bytes;
    room->items -= count;
    room->pieces--;
    room->cost -= (double)count * item_cost(task);
}

bool batcher_has_enough(const struct batcher *batcher, struct batch_limits limits)
{
    struct room room = empty_room(batcher->head->tasks->program, limits);

    for (const struct job *job = batcher->head; job; job = job->next) {
        for (const struct task *task = job->tasks; task < job->tasks + job->task_count; task++) {
            if (job->started_ns != 0 || room.pieces == 1 ||
                items_that_fit(task, room) <= task->item_count)
                return true;
            occupy(&room, task, task->item_count);
        }
    }
    return false;
}

static void add_piece(struct job_batch *batch, struct job *job, int64_t count)
{
    const struct task *task = &job->tasks[job->next_task];
    struct piece *piece = &batch->pieces[batch->count];
    piece->task = task;
    piece->first_item = job->next_item;
    piece->item_count = count;
    piece->abandoned = &job->abandoned;

    batch->jobs[batch->count++] = job;
    batch->items += count;
    batch->workspace_bytes += count * task->item_workspace_bytes;

    job->items_taken += count;
    job->items_running += count;
    job->next_item += count;
    if (job->next_item == task->item_count) {
        job->next_task++;
        job->next_item = 0;
    }
}

/* Takes the job's next items for as long as they fit, and keep the batch within `most_cost`. */
static void take_items(struct batcher *batcher, struct job *job, double most_cost,
                       struct room *room, struct job_batch *batch)
{
    while (job->next_task < job->task_count && room->pieces > 0) {
        const struct task *task = &job->tasks[job->next_task];
        room->cost = most_cost - batch->cost;
        int64_t count = MIN(items_that_fit(task, *room), task->item_count - job->next_item);
        if (count < 1 && !room->stretches)
            break;

        count = MAX(count, 1);
        room->stretches = false;
        occupy(room, task, count);
        add_piece(batch, job, count);

        double cost = (double)count * item_cost(task);
        batch->cost += cost;
        batch->only_keeps_pace &= job->round.keeps_pace || job->round.is_ticket;
        batcher->cost -= cost;
        job->cost_left -= cost;
    }

    if (job->next_task == job->task_count) {
        batcher_remove(batcher, job);
    } else if (job->round.is_ordered && job->items_running > 0) {
        job->is_held = true;
        batcher->held_count++;
    }
}

/* Takes the jobs that keep pace. If there are any, it narrows the room for the rest. */
static void take_paced(struct batcher *batcher, const struct program *program, struct room *room,
                       struct job_batch *batch)
{
    const struct room whole = *room;
    room->pieces -= MAX_PIECES / PACED_BATCH_PARTS;
    for (struct job *job = batcher->head, *next; job && room->pieces > 0; job = next) {
        next = job->next;
        if (may_join(job, program, true))
            take_items(batcher, job, whole.cost, room, batch);
    }

    room->pieces += MAX_PIECES / PACED_BATCH_PARTS;
    if (batch->count > 0) {
        room->stretches = room->items > 0;
        room->flops = MIN(room->flops, whole.flops / PACED_BATCH_PARTS);
    }
}

void batcher_take(struct batcher *batcher, struct job *leader, struct batch_limits limits,
                  struct job_batch *batch)
{
    const struct program *program = leader->tasks->program;
    struct room room = empty_room(program, limits);
    batch->count = 0;
    batch->items = batch->workspace_bytes = 0;
    batch->cost = 0;
    batch->only_keeps_pace = true;

    const int64_t whole_flops = room.flops;
    take_paced(batcher, program, &room, batch);
    if (leader->round.keeps_pace && !(leader = find_unpaced(batcher, program)))
        return;
    if (leader->round.is_ordered)
        room.flops = MIN(room.flops, whole_flops / ORDERED_BATCH_PARTS);

    const double size = leader->cost_left;
    take_items(batcher, leader, limits.cost, &room, batch);

    for (struct job *job = batcher->head, *next; job && room.pieces > 0; job = next) {
        next = job->next;
        bool is_alike =
            !is_far_smaller(size, job->cost_left) && !is_far_smaller(job->cost_left, size);
        if (job != leader && may_join(job, program, false) && job->priority == leader->priority)
            take_items(batcher, job, is_alike ? limits.cost : limits.mixed_cost, &room, batch);
    }
}
