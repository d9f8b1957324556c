/* multiply.h: the product of some rows with one panel, a tile at a time.
 *
 * Beside the FMAs, every instruction counts: where two threads share a core, they wait for the
 * decoder and the load ports. */
#pragma once

#include "kernels/cpu/micro/tile.h"

/* Between bursts of prefetches: so few that a burst does not fill the queue of cache misses. */
#define STEPS_PER_FETCH 32

VECTOR_INLINE void multiply_step(tile_sums sums, struct tile tile, const float *a, int64_t a_stride,
                                 const float *b)
{
    FOR_TILE(tile.rows, tile.vectors,
             sums[i][j] =
                 vec_fma(vec_all(a[i * a_stride]), vec_load(b + j * LANES, LANES), sums[i][j]));
}

VECTOR_INLINE void multiply_tile(const struct panel_product *p, struct tile tile)
{
    tile_sums sums;
    FOR_TILE(tile.rows, tile.vectors, sums[i][j] = vec_all(0));
    fetch_tile(p, tile);

    const float *a = p->a + tile.first_row * p->a_stride;
    const float *b = p->b;
    struct ahead ahead = ahead_of(p, tile);
    for (int64_t k = 0; k < p->k; k += STEPS_PER_FETCH) {
        int64_t steps = MIN(p->k - k, STEPS_PER_FETCH);
        for (int64_t at = 0; at < steps * ahead.step_bytes; at += (int64_t)CACHE_LINE_BYTES)
            __builtin_prefetch(ahead.at + k * ahead.step_bytes + at, 0, 2);

        if (tile.is_plain) {
            _Pragma("GCC unroll 4") for (const float *end = a + steps; a != end;
                                         a++, b += PANEL_COLUMNS)
                multiply_step(sums, tile, a, p->a_stride, b);
        } else {
            for (; steps > 0; steps--, a++, b += p->b_stride)
                multiply_step(sums, tile, a, p->a_stride, b);
        }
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
