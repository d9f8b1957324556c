#include "scheduler/batcher.h"

#include "base/macros.h"
#include "graph/program.h"

/* What a "token" is worth where a model has few weights or none, as the built-in ones: about that
 * of a very small encoder. */
#define LEAST_TOKEN_FLOPS 1000000

/* What is left to fill. */
struct room {
    int64_t flops;
    int64_t workspace_bytes;
    int64_t items;
};

void batcher_add(struct batcher *batcher, struct job *job)
{
    job->is_waiting = true;
    job->next = NULL;
    job->previous = batcher->tail;
    *(batcher->tail ? &batcher->tail->next : &batcher->head) = job;
    batcher->tail = job;
    batcher->count++;
}

void batcher_remove(struct batcher *batcher, struct job *job)
{
    job->is_waiting = false;
    *(job->previous ? &job->previous->next : &batcher->head) = job->next;
    *(job->next ? &job->next->previous : &batcher->tail) = job->previous;
    batcher->count--;
}

size_t batcher_count_peers(const struct batcher *batcher, const struct job *job)
{
    size_t count = 0;
    for (const struct job *at = batcher->head; at; at = at->next)
        count += at->priority == job->priority && at->started_ns == 0;
    return count;
}

static struct room empty_room(const struct program *program, struct batch_limits limits)
{
    int64_t token_flops = MAX(program->token_flops, LEAST_TOKEN_FLOPS);
    return (struct room){saturating_mul(limits.tokens, token_flops), limits.workspace_bytes,
                         limits.items};
}

static int64_t items_that_fit(const struct task *task, struct room room)
{
    int64_t count = MIN(room.flops / task->item_flops,
                        room.workspace_bytes / MAX(task->item_workspace_bytes, 1));
    return MIN(count, room.items);
}

static void occupy(struct room *room, const struct task *task, int64_t count)
{
    room->flops -= count * task->item_flops;
    room->workspace_bytes -= count * task->item_workspace_bytes;
    room->items -= count;
}

bool batcher_has_enough(const struct batcher *batcher, struct batch_limits limits)
{
    struct room room = empty_room(batcher->head->tasks->program, limits);
    size_t pieces = 0;

    for (const struct job *job = batcher->head; job; job = job->next) {
        for (const struct task *task = job->tasks; task < job->tasks + job->task_count; task++) {
            if (job->started_ns != 0 || ++pieces == MAX_PIECES ||
                items_that_fit(task, room) <= task->item_count)
                return true;
            occupy(&room, task, task->item_count);
        }
    }
    return false;
}

/* A job's part in the batch that is being filled. */
struct taker {
    struct job *job;
    struct piece *piece; /* its latest, if that can still grow */
};

static bool has_items(const struct job *job)
{
    return job->next_task < job->task_count;
}

static void start_piece(struct job_batch *batch, struct taker *taker)
{
    struct job *job = taker->job;
    struct piece *piece = taker->piece = &batch->pieces[batch->count];
    batch->jobs[batch->count++] = job;

    piece->task = &job->tasks[job->next_task];
    piece->first_item = job->next_item;
    piece->item_count = 0;
    piece->abandoned = &job->abandoned;
}

/* Takes the items of the job's next task that fit in `share`, or else one if it fits in the room.
 * Returns whether it took any. */
static bool take_items(struct job_batch *batch, struct taker *taker, struct room share,
                       struct room *room)
{
    struct job *job = taker->job;
    if (!has_items(job) || (!taker->piece && batch->count == MAX_PIECES))
        return false;

    const struct task *task = &job->tasks[job->next_task];
    int64_t count = MAX(items_that_fit(task, share), 1);
    count = MIN(count, task->item_count - job->next_item);
    if (batch->count > 0)
        count = MIN(count, items_that_fit(task, *room));
    if (count < 1)
        return false;

    if (!taker->piece)
        start_piece(batch, taker);
    taker->piece->item_count += count;
    occupy(room, task, count);

    job->items_taken += count;
    job->items_running += count;
    job->next_item += count;
    if (job->next_item == task->item_count) {
        job->next_task++;
        job->next_item = 0;
        taker->piece = NULL;
    }
    return true;
}

/* Offers each job that has items left an even share of the room. Returns whether any took some. */
static bool take_round(struct job_batch *batch, struct taker *takers, size_t count,
                       struct room *room)
{
    int64_t sharers = 0;
    for (size_t i = 0; i < count; i++)
        sharers += has_items(takers[i].job);
    if (sharers == 0)
        return false;

    bool took_some = false;
    struct room share = {room->flops / sharers, room->workspace_bytes / sharers,
                         room->items / sharers};
    for (size_t i = 0; i < count; i++)
        took_some |= take_items(batch, &takers[i], share, room);
    return took_some;
}

/* The job that the next batch is built around. */
static struct job *choose_leader(struct batcher *batcher)
{
    struct job *leader = batcher->head;
    for (struct job *job = leader->next; job && batcher->passes < MAX_PASSES; job = job->next)
        if (job->priority < leader->priority)
            leader = job;

    batcher->passes = leader == batcher->head ? 0 : batcher->passes + 1;
    return leader;
}

void batcher_take(struct batcher *batcher, struct batch_limits limits, struct job_batch *batch)
{
    struct job *leader = choose_leader(batcher);
    const struct program *program = leader->tasks->program;
    const struct room budget = empty_room(program, limits);
    struct room room = budget;
    batch->count = 0;

    /* First one item from each job. One that does not fit keeps its place, and so leads a batch
     * before long. */
    struct taker takers[MAX_PIECES];
    size_t count = 0;
    for (struct job *job = leader; job && count < MAX_PIECES; job = job->next) {
        takers[count] = (struct taker){job, NULL};
        if (job->tasks->program == program && job->priority == leader->priority &&
            take_items(batch, &takers[count], (struct room){0}, &room))
            count++;

        /* However long the first item is, short ones may still come along. */
        if (job == leader)
            room.flops = MAX(room.flops, budget.flops / 4);
    }

    while (take_round(batch, takers, count, &room))
        continue;
    batch->items = budget.items - room.items;
    batch->workspace_bytes = budget.workspace_bytes - room.workspace_bytes;

    for (size_t i = 0; i < count; i++) {
        batcher_remove(batcher, takers[i].job);
        if (has_items(takers[i].job))
            batcher_add(batcher, takers[i].job);
    }
}
