/* tile.h: a part of a product that lives in registers.
 *
 * A tile is up to TILE_ROWS by TILE_VECTORS. Its size is a constant in each inlined copy of a
 * loop, so that an edge tile costs only what it computes. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/micro/vector.h"

struct tile {
    int64_t number, count; /* among the panel's */
    int64_t first_row;
    int rows, vectors; /* constants */
    bool is_plain;     /* a constant: b is a dense, whole panel */
};

typedef vec tile_sums[TILE_ROWS][TILE_VECTORS];

/* Runs a statement for each `tile` of `row_count` rows, at least 1, with its height as a constant.
 * The rows are shared evenly, since a low tile has too few sums to hide the FMA's latency. */
#define FOR_TILES(row_count, most_rows, vectors, is_plain, statement)                         \
    do {                                                                                      \
        uint32_t count_ = DIV_CEIL((uint32_t)(row_count), (uint32_t)(most_rows));             \
        uint32_t least_ = (uint32_t)(row_count) / count_;                                     \
        uint32_t higher_ = (uint32_t)(row_count) % count_;                                    \
        for (uint32_t t_ = 0, first_ = 0; t_ < count_; first_ += least_ + (t_++ < higher_)) { \
            UNROLLED for (int rows_ = (most_rows); rows_ > 0; rows_--)                        \
            {                                                                                 \
                struct tile tile = {t_, count_, first_, rows_, vectors, is_plain};            \
                if ((uint32_t)rows_ == least_ + (t_ < higher_))                               \
                    (statement);                                                              \
            }                                                                                 \
        }                                                                                     \
    } while (0)

/* Where a lane of a and of b holds several terms, the file that includes this one defines it. */
#ifndef vec_add_products
#define vec_add_products vec_fma
#endif

VECTOR_INLINE void multiply_step(tile_sums sums, struct tile tile, const float *a, int64_t a_stride,
                                 const float *b)
{
    FOR_TILE(tile.rows, tile.vectors,
             sums[i][j] = vec_add_products((vec)vec_all_bits(a + i * a_stride),
                                           vec_load(b + j * LANES, LANES), sums[i][j]));
}
