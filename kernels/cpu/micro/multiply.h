/* multiply.h: the product of some rows with one panel, in tiles that live in registers.
 *
 * A tile is up to TILE_ROWS by TILE_VECTORS. Its size is a constant in each inlined copy of the
 * loop, so that an edge tile costs only what it computes. Beside the FMAs, every instruction
 * counts: where two threads share a core, they wait for the decoder and the load ports. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/micro/vector.h"

/* Between bursts of prefetches: so few that a burst does not fill the queue of cache misses. */
#define STEPS_PER_FETCH 32

#define LINE_FLOATS ((int)(CACHE_LINE_BYTES / sizeof(float)))

struct tile {
    int64_t first_row;
    int rows, vectors; /* constants */
    bool is_plain;     /* a constant: a's rows are contiguous, and b is a dense, whole panel */

    /* Its share of the memory to fetch: so many bytes for each step of k. */
    const char *ahead;
    int64_t ahead_step;
};

typedef vec tile_sums[TILE_ROWS][TILE_VECTORS];

VECTOR_INLINE int64_t lanes_of(struct tile tile, int64_t columns, int vector)
{
    return tile.is_plain || vector < tile.vectors - 1 ? LANES : columns - vector * LANES;
}

VECTOR_INLINE void add_matrix(tile_sums sums, struct tile tile, const float *matrix, int64_t stride,
                              int64_t columns)
{
    matrix += tile.first_row * stride;
    FOR_TILE(tile.rows, tile.vectors,
             sums[i][j] += vec_load(matrix + i * stride + j * LANES, lanes_of(tile, columns, j)));
}

VECTOR_INLINE void finish_tile(const struct panel_product *p, struct tile tile, tile_sums sums)
{
    if (p->addend && p->addend_step) {
        add_matrix(sums, tile, p->addend, p->addend_stride, p->n);
    } else if (p->addend) {
        FOR_TILE(tile.rows, tile.vectors,
                 sums[i][j] += p->addend[(tile.first_row + i) * p->addend_stride]);
    }
    if (p->residual)
        add_matrix(sums, tile, p->residual, p->residual_stride, p->n);
    if (p->bounds) {
        FOR_TILE(tile.rows, tile.vectors,
                 sums[i][j] = vec_clamp(sums[i][j], p->bounds->low, p->bounds->high));
    }

    /* Copies, since the compiler must assume that a store to c changes `p`. */
    int64_t stride = p->c_stride;
    int64_t columns = p->n;
    float *c = p->c + tile.first_row * stride;
    FOR_TILE(tile.rows, tile.vectors,
             vec_store(c + i * stride + j * LANES, sums[i][j], lanes_of(tile, columns, j)));
}

VECTOR_INLINE void fetch_rows(struct tile tile, const float *matrix, int64_t stride)
{
    matrix += tile.first_row * stride;
    FOR_TILE(tile.rows, DIV_CEIL(tile.vectors * LANES, LINE_FLOATS),
             __builtin_prefetch(matrix + i * stride + j * LINE_FLOATS));
}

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
    fetch_rows(tile, p->c, p->c_stride);
    if (p->residual && p->residual != p->c)
        fetch_rows(tile, p->residual, p->residual_stride);

    const float *a = p->a + tile.first_row * p->a_stride;
    const float *b = p->b;
    for (int64_t k = 0; k < p->k; k += STEPS_PER_FETCH) {
        int64_t steps = MIN(p->k - k, STEPS_PER_FETCH);
        for (int64_t at = 0; at < steps * tile.ahead_step; at += (int64_t)CACHE_LINE_BYTES)
            __builtin_prefetch(tile.ahead + k * tile.ahead_step + at, 0, 2);

        if (tile.is_plain) {
            _Pragma("GCC unroll 4") for (const float *end = a + steps; a != end;
                                         a++, b += PANEL_COLUMNS)
                multiply_step(sums, tile, a, p->a_stride, b);
        } else {
            for (; steps > 0; steps--, a += p->a_step, b += p->b_stride)
                multiply_step(sums, tile, a, p->a_stride, b);
        }
    }
    finish_tile(p, tile, sums);
}

/* Turns the tile's height into a constant, and multiplies all the tiles. */
VECTOR_INLINE void multiply_tiles(const struct panel_product *p, int vectors, bool is_plain)
{
    int64_t tiles = DIV_CEIL(p->m, TILE_ROWS);
    struct tile tile = {.vectors = vectors, .is_plain = is_plain, .ahead = p->next};
    if (p->next)
        tile.ahead_step = DIV_CEIL(p->n * (int64_t)sizeof(float), tiles);

    /* The rows are shared evenly, since a low tile has too few sums to hide the FMA's latency. */
    int64_t least_rows = p->m / tiles;
    for (int64_t t = 0; t < tiles; t++) {
        int64_t rows = least_rows + (t < p->m % tiles);
        UNROLLED
        for (tile.rows = TILE_ROWS; tile.rows > 0; tile.rows--)
            if (rows == tile.rows)
                multiply_tile(p, tile);

        tile.first_row += rows;
        if (p->next)
            tile.ahead += tile.ahead_step * p->k;
    }
}

VECTOR_FUNCTION void multiply(const struct panel_product *p)
{
    if (p->a_step == 1 && p->n == PANEL_COLUMNS && p->b_stride == PANEL_COLUMNS) {
        multiply_tiles(p, TILE_VECTORS, true);
        return;
    }

    UNROLLED
    for (int vectors = TILE_VECTORS; vectors > 0; vectors--)
        if (DIV_CEIL(p->n, LANES) == vectors)
            multiply_tiles(p, vectors, false);
}
