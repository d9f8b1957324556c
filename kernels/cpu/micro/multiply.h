/* multiply.h: the product of some rows with one panel, a tile at a time.
 *
 * Beside the FMAs, every instruction counts: where two threads share a core, they wait for the
 * decoder and the load ports. */
#pragma once

#include "kernels/cpu/micro/panel.h"

/* A few rows wait for their weights. The next panel is fetched as this many streams, a line from
 * each at a time, and evenly over the steps. A core of an Ice Lake then reads 11 GB/s, against 8.5
 * for one stream and 6.5 for bursts of 48 lines. More streams gain nothing. */
#define FETCHED_STREAMS 4

/* Steps of k that are unrolled, and the most of them between two fetches. */
#define STEPS_PER_GROUP 4
#define MOST_STEPS_PER_FETCH 32

/* So many that a fetch takes about a line from each stream. */
VECTOR_INLINE int64_t steps_per_fetch(struct ahead ahead)
{
    int64_t steps = MOST_STEPS_PER_FETCH;
    while (steps > STEPS_PER_GROUP && steps * ahead.step_bytes > 3 * (int64_t)CACHE_LINE_BYTES / 2)
        steps /= 2;
    return steps;
}

VECTOR_INLINE void multiply_tile(const struct panel_product *p, struct tile tile)
{
    tile_sums sums;
    FOR_TILE(tile.rows, tile.vectors, sums[i][j] = vec_all(0));
    fetch_tile(p, tile);

    const float *a = p->a + tile.first_row * p->a_stride;
    const float *b = p->b;
    const int64_t b_stride = tile.is_plain ? PANEL_COLUMNS : p->b_stride;
    const int64_t stream_bytes = next_row_bytes(p) * p->k / FETCHED_STREAMS;
    const struct ahead ahead = ahead_of(p, tile, FETCHED_STREAMS);
    const int64_t steps = steps_per_fetch(ahead);

    for (int64_t k = 0, fetched = 0; k < p->k;) {
        int64_t end = MIN(k + steps, p->k);
        for (; fetched < end * ahead.step_bytes; fetched += (int64_t)CACHE_LINE_BYTES)
            EACH(FETCHED_STREAMS, __builtin_prefetch(ahead.at + j * stream_bytes + fetched, 0, 2));

        for (; tile.is_plain && k + STEPS_PER_GROUP <= end; k += STEPS_PER_GROUP) {
            UNROLLED
            for (int step = 0; step < STEPS_PER_GROUP; step++, a++, b += b_stride)
                multiply_step(sums, tile, a, p->a_stride, b);
        }
        for (; k < end; k++, a++, b += b_stride)
            multiply_step(sums, tile, a, p->a_stride, b);
    }
    finish_tile(p, tile, sums);
}

VECTOR_FUNCTION void multiply(const struct panel_product *p)
{
    if (has_plain_tiles(p)) {
        FOR_TILES(p->m, TILE_ROWS, TILE_VECTORS, true, multiply_tile(p, tile));
        return;
    }

    UNROLLED
    for (int vectors = TILE_VECTORS; vectors > 0; vectors--)
        if (DIV_CEIL(p->n, LANES) == vectors)
            FOR_TILES(p->m, TILE_ROWS, vectors, false, multiply_tile(p, tile));
}
