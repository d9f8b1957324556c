/* lookahead.h: fetches what later panels will need while one is multiplied.
 *
 * Narrow products outrun memory, and a burst of prefetches stalls as a load does once the queue of
 * cache misses is full. So the lines are spread evenly over the steps of all the panel's tiles. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/low_precision/panels.h"
#include "kernels/cpu/micro/vector.h"

/* With these, a block's rows of c are done within a product of depth 256. */
#define C_ROWS_PER_STEP 2

/* A panel is fetched in so many parts side by side. Memory gives four a sixth more than one. */
#define WEIGHT_STREAMS 4

/* `next`, with its lines counted for one step, and those of the weights for one stream. */
static inline struct lookahead spread_over(struct lookahead next, int64_t steps)
{
    steps = MAX(steps, 1);
    next.weight_lines = DIV_CEIL(next.weight_lines, WEIGHT_STREAMS * steps);
    next.stream_bytes = next.weight_lines * steps * (int64_t)CACHE_LINE_BYTES;
    next.input_lines = DIV_CEIL(next.input_lines, steps);
    return next;
}

/* Into L2, since L1 is full of the tile's operands. */
VECTOR_INLINE void fetch_step(struct lookahead *next)
{
    for (int64_t left = next->weight_lines; left > 0; left--, next->weights += CACHE_LINE_BYTES)
        EACH(WEIGHT_STREAMS, __builtin_prefetch(next->weights + j * next->stream_bytes, 0, 2));
    for (int64_t left = next->input_lines; left > 0; left--, next->input += CACHE_LINE_BYTES)
        __builtin_prefetch(next->input, 0, 2);

    if (next->c_rows > 0) {
        FOR_TILE(C_ROWS_PER_STEP, DIV_CEIL(PANEL_COLUMNS, LINE_FLOATS),
                 __builtin_prefetch(next->c + i * next->c_stride + j * LINE_FLOATS, 0, 2));
        next->c += C_ROWS_PER_STEP * next->c_stride;
        next->c_rows -= C_ROWS_PER_STEP;
    }
}
