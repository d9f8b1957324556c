/* lookahead.h: fetches what later panels will need while one is multiplied.
 *
 * Narrow products outrun memory, and a burst of prefetches stalls as a load does once the queue of
 * cache misses is full. So the lines are spread evenly over the steps of all the panel's tiles. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/low_precision/panels.h"
#include "kernels/cpu/micro/vector.h"

/* With these, a block's rows of c are done within a product of depth 256. */
#define C_ROWS_PER_SPAN 2

/* A panel is fetched in so many parts side by side. Memory gives four a sixth more than one. */
#define WEIGHT_STREAMS 4

/* The most of a panel that a tile multiplies between two fetches of the next. With four times as
 * much, 16 rows take twice as long on Zen 5. */
#define BYTES_PER_FETCH 1536

/* How often a tile fetches weights in each span, whose terms are so large. */
#define SPAN_FETCHES(term_bytes) MAX(SPAN_TERMS *PANEL_COLUMNS *(term_bytes) / BYTES_PER_FETCH, 1)

/* `next`, with its input counted for one span, and its weights for one stream of one fetch. */
static inline struct lookahead spread_over(struct lookahead next, int64_t spans, int span_fetches)
{
    spans = MAX(spans, 1);
    next.stream_bytes = next.weight_bytes / WEIGHT_STREAMS;
    next.weight_bytes = DIV_CEIL(next.stream_bytes, spans * span_fetches);
    next.input_lines = DIV_CEIL(next.input_lines, spans);
    return next;
}

/* Into L2, since L1 is full of the tile's operands. */
VECTOR_INLINE void fetch_weights(struct lookahead *next)
{
    for (int64_t at = 0; at < next->weight_bytes; at += (int64_t)CACHE_LINE_BYTES)
        EACH(WEIGHT_STREAMS, __builtin_prefetch(next->weights + j * next->stream_bytes + at, 0, 2));
    next->weights += next->weight_bytes;
}

/* Once for each span. */
VECTOR_INLINE void fetch_rows(struct lookahead *next)
{
    for (int64_t left = next->input_lines; left > 0; left--, next->input += CACHE_LINE_BYTES)
        __builtin_prefetch(next->input, 0, 2);

    if (next->c_rows > 0) {
        FOR_TILE(C_ROWS_PER_SPAN, DIV_CEIL(PANEL_COLUMNS, LINE_FLOATS),
                 __builtin_prefetch(next->c + i * next->c_stride_bytes + j * (int)CACHE_LINE_BYTES,
                                    0, 2));
        next->c += C_ROWS_PER_SPAN * next->c_stride_bytes;
        next->c_rows -= C_ROWS_PER_SPAN;
    }
}
