/* batcher.h: groups one model's waiting jobs into batches.
 *
 * A batch leaves as soon as a stream is free. While every stream is busy, jobs collect, so batches
 * grow with load. "Full" counts work, not requests, because one long input costs as much as many
 * short ones.
 *
 * Threads: call with the scheduler's lock held.
 *
 * Invariants:
 *   - A job waits here until its last item is taken, or until it is removed.
 *   - Jobs stand in order of arrival. A batch is led by the oldest, unless a later one passes it:
 *     by a more urgent priority, or by having several times less to compute.
 *   - The oldest job is passed at most MAX_PASSES times in a row. So none starves.
 *   - The leader gets all of the batch that it can use, so large jobs end one after the other.
 *   - Jobs of unlike sizes share only a brief batch, so a query does not wait for a document.
 *   - A batch holds at least one item, however large.
 *   - Jobs that keep pace all join any batch of their program. The rest then share a small part of
 *     it, so that streams of tokens flow while prompts are read.
 *   - What is left of an ordered job is held until its running tasks have ended.
 *
 * Not here: choosing a queue (placement.c), running a batch (graph/runtime/runner.c). */
#pragma once

#include "graph/runtime/runner.h"
#include "scheduler/scheduler.h"

/* More pieces than this gain nothing from sharing a launch. */
#define MAX_PIECES 256

/* Under a flood of urgent or short work, the oldest job still leads one batch in eight. */
#define MAX_PASSES 7

/* A job passes one that has this many times its work left. Nearer sizes keep their order. */
#define PASSING_RATIO 4

/* Beside jobs that keep pace, the rest get one part in so many of a full batch. On two cores that
 * is 32 tokens, the fewest at which products run near their full speed. */
#define PACED_BATCH_PARTS 16

/* Ordered work, such as prompts, fills one part in so many of a batch. The weights are read so
 * seldom by then that more would gain 3%, and take four times the workspace. */
#define ORDERED_BATCH_PARTS 4

/* A zeroed struct is empty. */
struct batcher {
    struct job *head, *tail;
    size_t count, held_count;
    double cost; /* that its jobs have left */
    int passes;  /* batches in a row that the oldest job did not lead */
};

struct batch_limits {
    int64_t tokens;
    int64_t workspace_bytes;
    int64_t items;
    double cost;
    double mixed_cost; /* if its jobs are of unlike sizes */
};

/* jobs[i] owns pieces[i]. A job has a piece for each of its tasks in the batch. */
struct job_batch {
    struct job *jobs[MAX_PIECES];
    struct piece pieces[MAX_PIECES];
    size_t count;
    int64_t items, workspace_bytes; /* in all */
    double cost;                    /* likewise */
    bool only_keeps_pace;           /* but for tickets */
};

/* Of all the items of its round. A job is added with `cost_left` set to this and its later cost. */
double job_cost(const struct job *job);

void batcher_add(struct batcher *batcher, struct job *job);
void batcher_remove(struct batcher *batcher, struct job *job);

/* Once none of the job's tasks is running. */
void batcher_release(struct batcher *batcher, struct job *job);

static inline bool batcher_has_work(const struct batcher *batcher)
{
    return batcher->count > batcher->held_count;
}

/* How many jobs of this one's priority have yet to start. */
size_t batcher_count_peers(const struct batcher *batcher, const struct job *job);

/* The work that is waiting, and that this job would not pass. */
double batcher_cost_ahead(const struct batcher *batcher, const struct job *job);

/* The job to go first among those that are at least as urgent as `priority` and have at most
 * `cost` left, or NULL. */
struct job *batcher_find_within(const struct batcher *batcher, uint64_t priority, double cost);

/* For the rest, the batcher has work. */

/* Whether to wait no longer: what is here would fill a batch, or some of it has started. */
bool batcher_has_enough(const struct batcher *batcher, struct batch_limits limits);

/* The job whose turn it is to lead a batch. */
struct job *batcher_choose_leader(struct batcher *batcher);

/* Takes items from the leader, and from other jobs of its program that have its priority or keep
 * pace. */
void batcher_take(struct batcher *batcher, struct job *leader, struct batch_limits limits,
                  struct job_batch *batch);
