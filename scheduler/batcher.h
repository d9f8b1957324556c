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
 *   - Jobs take turns: a batch shares its budget among them evenly, and a job with items left goes
 *     to the back. So a short query never waits behind all of a bulk request.
 *   - A batch holds at least one item, however large.
 *
 * Not here: choosing a queue (scheduler.c), running a batch (graph/runner.c). */
#pragma once

#include "graph/runner.h"
#include "scheduler/scheduler.h"

/* More pieces than this gain nothing from sharing a launch. */
#define MAX_PIECES 256

/* A zeroed struct is empty. */
struct batcher {
    struct job *head, *tail;
    size_t count;
};

struct batch_limits {
    int64_t tokens;
    int64_t workspace_bytes;
};

/* jobs[i] owns pieces[i]. A job has a piece for each of its tasks in the batch. */
struct job_batch {
    struct job *jobs[MAX_PIECES];
    struct piece pieces[MAX_PIECES];
    size_t count;
};

void batcher_add(struct batcher *batcher, struct job *job);
void batcher_remove(struct batcher *batcher, struct job *job);

/* Takes items from the first job and from others with the same program. The batcher is not empty.
 */
void batcher_take(struct batcher *batcher, struct batch_limits limits, struct job_batch *batch);
