/* multiply.h: the product of some rows with one panel, in tiles that live in registers.
 *
 * A tile is up to TILE_ROWS by TILE_VECTORS. Its size is a constant in each inlined copy of the
 * loop, so that an edge tile costs only what it computes. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/micro/vector.h"

/* One tile's rows, and its share of the memory to fetch: `step` bytes for each step of k. */
struct tile {
    int64_t first_row;
    const char *ahead;
    int64_t ahead_step;
};

VECTOR_INLINE void finish_tile(const struct panel_product *p, int64_t first_row,
                               vec sums[TILE_ROWS][TILE_VECTORS], int rows, int vectors)
{
    /* Copies, since the compiler must assume that a store to c changes `p`. */
    const struct panel_product q = *p;
    const struct bounds bounds = q.bounds ? *q.bounds : UNBOUNDED;

    UNROLLED
    for (int i = 0; i < rows; i++) {
        UNROLLED
        for (int j = 0; j < vectors; j++) {
            int64_t row = first_row + i;
            int64_t count = j < vectors - 1 ? LANES : q.n - j * LANES;

            vec sum = sums[i][j];
            if (q.addend && q.addend_step)
                sum += vec_load(q.addend + row * q.addend_stride + j * LANES, count);
            else if (q.addend)
                sum += q.addend[row * q.addend_stride];
            if (q.residual)
                sum += vec_load(q.residual + row * q.residual_stride + j * LANES, count);
            if (q.bounds)
                sum = vec_clamp(sum, bounds.low, bounds.high);
            vec_store(q.c + row * q.c_stride + j * LANES, sum, count);
        }
    }
}

VECTOR_INLINE void multiply_tile(const struct panel_product *p, const struct tile *tile, int rows,
                                 int vectors)
{
    vec sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED
    for (int i = 0; i < rows; i++) {
        UNROLLED
        for (int j = 0; j < vectors; j++) {
            sums[i][j] = vec_all(0);
            __builtin_prefetch(p->c + (tile->first_row + i) * p->c_stride + j * LANES, 1);
            if (p->residual)
                __builtin_prefetch(p->residual + (tile->first_row + i) * p->residual_stride +
                                   j * LANES);
        }
    }

    const float *a = p->a + tile->first_row * p->a_stride;
    const float *b = p->b;
    const char *ahead = tile->ahead;
    for (int64_t k = p->k; k > 0; k--) {
        UNROLLED
        for (size_t at = 0; at < (size_t)vectors * sizeof(vec); at += CACHE_LINE_BYTES)
            __builtin_prefetch(ahead + at, 0, 2);

        UNROLLED
        for (int i = 0; i < rows; i++) {
            vec factor = vec_all(a[i * p->a_stride]);
            UNROLLED
            for (int j = 0; j < vectors; j++)
                sums[i][j] = vec_fma(factor, vec_load(b + j * LANES, LANES), sums[i][j]);
        }
        a += p->a_step;
        b += p->b_stride;
        ahead += tile->ahead_step;
    }
    finish_tile(p, tile->first_row, sums, rows, vectors);
}

/* Turns the tile's height into a constant. */
VECTOR_INLINE void multiply_tile_of_width(const struct panel_product *p, const struct tile *tile,
                                          int64_t rows, int vectors)
{
    UNROLLED
    for (int height = TILE_ROWS; height > 0; height--)
        if (rows == height)
            multiply_tile(p, tile, height, vectors);
}

VECTOR_FUNCTION void multiply(const struct panel_product *p)
{
    int64_t tiles = DIV_CEIL(p->m, TILE_ROWS);
    int64_t vectors = DIV_CEIL(p->n, LANES);

    struct tile tile = {.ahead = p->next ? p->next : (const void *)p->b};
    if (p->next)
        tile.ahead_step = DIV_CEIL(p->n * (int64_t)sizeof(float), tiles);

    /* The rows are shared evenly, since a low tile has too few sums to hide the FMA's latency. */
    for (; tiles > 0; tiles--) {
        int64_t rows = DIV_CEIL(p->m - tile.first_row, tiles);

        UNROLLED
        for (int width = TILE_VECTORS; width > 0; width--)
            if (vectors == width)
                multiply_tile_of_width(p, &tile, rows, width);

        tile.first_row += rows;
        tile.ahead += tile.ahead_step * p->k;
    }
}
