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

static int64_t items_that_fit(const struct task *task, struct room room)
{
    return MIN(room.flops / task->item_flops,
               room.workspace_bytes / MAX(task->item_workspace_bytes, 1));
}

static void take_items(struct job_batch *batch, size_t at, int64_t count, struct room *room)
{
    struct job *job = batch->jobs[at];
    job->items_taken += count;
    job->items_running += count;
    batch->pieces[at].item_count += count;

    room->flops -= count * job->task->item_flops;
    room->workspace_bytes -= count * job->task->item_workspace_bytes;
}

/* One item from each job in turn. One that does not fit keeps its place, and so leads a batch
 * before long. */
static void take_first_items(struct batcher *batcher, struct job_batch *batch, struct room *room)
{
    const struct program *program = batcher->head->task->program;
    for (struct job *job = batcher->head; job && batch->count < MAX_PIECES; job = job->next) {
        if (job->task->program != program ||
            (batch->count > 0 && items_that_fit(job->task, *room) < 1))
            continue;

        struct piece *piece = &batch->pieces[batch->count];
        piece->task = job->task;
        piece->first_item = job->items_taken;
        piece->item_count = 0;
        piece->abandoned = &job->abandoned;

        batch->jobs[batch->count] = job;
        take_items(batch, batch->count++, 1, room);
    }
}

static int64_t items_left(const struct job *job)
{
    return job->task->item_count - job->items_taken;
}

/* Offers each job that has items left an even share of the room. Returns whether any took some. */
static bool take_more_items(struct job_batch *batch, struct room *room)
{
    int64_t takers = 0;
    for (size_t i = 0; i < batch->count; i++)
        takers += items_left(batch->jobs[i]) > 0;
    if (takers == 0)
        return false;

    bool took_some = false;
    struct room share = {room->flops / takers, room->workspace_bytes / takers};
    for (size_t i = 0; i < batch->count; i++) {
        const struct job *job = batch->jobs[i];
        int64_t count = MAX(items_that_fit(job->task, share), 1);
        count = MIN(count, MIN(items_left(job), items_that_fit(job->task, *room)));
        if (count > 0) {
            take_items(batch, i, count, room);
            took_some = true;
        }
    }
    return took_some;
}

void batcher_take(struct batcher *batcher, struct batch_limits limits, struct job_batch *batch)
{
    int64_t token_flops = MAX(batcher->head->task->program->token_flops, LEAST_TOKEN_FLOPS);
    struct room room = {saturating_mul(limits.tokens, token_flops), limits.workspace_bytes};

    batch->count = 0;
    take_first_items(batcher, batch, &room);
    while (take_more_items(batch, &room))
        continue;

    for (size_t i = 0; i < batch->count; i++) {
        batcher_remove(batcher, batch->jobs[i]);
        if (items_left(batch->jobs[i]) > 0)
            batcher_add(batcher, batch->jobs[i]);
    }
}
