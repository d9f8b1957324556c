/* runner.h: runs batches on one stream of one device.
 *
 * For a batch, the runner works out sizes and addresses and launches the plan's steps. It looks
 * nothing up and, once its memory has grown to fit, allocates nothing but for late sizes.
 * On a GPU, it replays small batches as recordings: see buckets.h.
 *
 * One thread uses a runner. */
#pragma once

#include <stdatomic.h>

#include "base/trace.h"
#include "graph/runtime/task.h"
#include "kernels/device.h"

struct runner;

/* Some consecutive items of one task. */
struct piece {
    const struct task *task;
    int64_t first_item, item_count;
    const atomic_bool *abandoned; /* optional: once set, nobody wants the result */

    /* The runner's count toward the task's limits, in a plan with late sizes. */
    struct piece_usage {
        int64_t held_bytes, cost, trips;
    } used;

    enum status status;
    struct error error;
};

MUST_CHECK enum status runner_create(struct device *device, struct device *host,
                                     struct runner **out, struct error *err);
void runner_destroy(struct runner *runner); /* accepts NULL */

/* From now on, each step is a span on that track while the trace is on. On a GPU, a span covers
 * only the launch. */
void runner_trace(struct runner *runner, struct trace *trace, uint32_t track);

/* From now on, a batch on the CPU asks between its steps, and within long ones, whether to give
 * way. `give_way` may call runner_run(), and that batch must not be told to give way in turn. A
 * GPU's steps are only enqueued, so its batches never ask. */
void runner_set_yield(struct runner *runner, struct yield *yield);

/* Computes the pieces, which share a program that is placed on the runner's device, and sets each
 * one's outcome. A piece's bad data fails that piece alone. The run stops early once
 * every piece has failed or been abandoned. Pieces whose late sizes do not fit the workspace
 * together are computed one after another. */
void runner_run(struct runner *runner, struct piece *pieces, size_t count);
