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
 *   - Jobs of equal priority take turns: a batch shares its budget among them evenly, and a job
 *     with items left goes to the back. So a short query never waits behind all of a bulk request.
 *   - A batch is of the most urgent priority, unless the job in front has been passed over
 *     MAX_PASSES times. So none starves.
 *   - A batch holds at least one item, however large.
 *
 * Not here: choosing a queue (placement.c), running a batch (graph/runner.c). */
#pragma once

#include "graph/runner.h"
#include "scheduler/scheduler.h"

/* More pieces than this gain nothing from sharing a launch. */
#define MAX_PIECES 256

/* Under a flood of urgent work, the rest still get one batch in eight. */
#define MAX_PASSES 7

/* A zeroed struct is empty. */
struct batcher {
    struct job *head, *tail;
    size_t count;
    int passes; /* batches in a row that the job in front was not urgent enough for */
};

struct batch_limits {
    int64_t tokens;
    int64_t workspace_bytes;
    int64_t items;
};

/* jobs[i] owns pieces[i]. A job has a piece for each of its tasks in the batch. */
struct job_batch {
    struct job *jobs[MAX_PIECES];
    struct piece pieces[MAX_PIECES];
    size_t count;
    int64_t items, workspace_bytes; /* in all */
};

void batcher_add(struct batcher *batcher, struct job *job);
void batcher_remove(struct batcher *batcher, struct job *job);

/* How many jobs of this one's priority have yet to start. */
size_t batcher_count_peers(const struct batcher *batcher, const struct job *job);

/* For these two, the batcher is not empty. */

/* Whether to wait no longer: what is here would fill a batch, or some of it has started. */
bool batcher_has_enough(const struct batcher *batcher, struct batch_limits limits);

/* Takes items from one job, and from others with the same priority and program. */
void batcher_take(struct batcher *batcher, struct batch_limits limits, struct job_batch *batch);
