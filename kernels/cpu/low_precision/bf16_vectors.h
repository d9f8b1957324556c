/* bf16_vectors.h: AVX-512's instructions for BF16. They take subnormal numbers for zeros. */
#pragma once

#include "kernels/cpu/low_precision/bf16_linear.h"
#include "kernels/cpu/micro/avx512.h"

/* Each lane of a and of b holds two numbers. */
VECTOR_INLINE vec vec_add_pairs(vec a, vec b, vec sums)
{
    return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
}

/* The lanes of `low` and then those of `high`, rounded to nearest even. */
VECTOR_INLINE __m512i vec_round_to_bf16(vec low, vec high)
{
    return (__m512i)_mm512_cvtne2ps_pbh(high, low);
}

/* Of so many numbers, or of all that two vectors have. */
VECTOR_INLINE __mmask32 first_halves(int64_t count)
{
    return (__mmask32)((UINT64_C(1) << MIN(MAX(count, 0), 2 * LANES)) - 1);
}

/* Adds the bias to some rows of sums, and stores them. */
VECTOR_INLINE void finish_bf16_tile(const struct bf16_product *p, int64_t first_row, int rows,
                                    vec sums[][TILE_VECTORS])
{
    /* A copy, since the compiler must assume that a store to c changes `p`. */
    const struct block c = p->c;
    FOR_TILE(rows, TILE_VECTORS, sums[i][j] += vec_load(p->bias + j * LANES, LANES));

    UNROLLED
    for (int v = 0; v < TILE_VECTORS; v++) {
        int64_t at = first_row * c.stride + v * LANES, left = c.columns - v * LANES;
        if (left > 0 && c.dtype == DT_F32)
            EACH(rows, vec_store((float *)c.data + at + j * c.stride, sums[j][v], left));
        else if (left > 0 && v % 2 == 0)
            EACH(rows, _mm512_mask_storeu_epi16(
                           (uint16_t *)c.data + at + j * c.stride, first_halves(left),
                           vec_round_to_bf16(sums[j][v], sums[j][MIN(v + 1, TILE_VECTORS - 1)])));
    }
}
