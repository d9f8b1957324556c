/* bytes.h: products of bytes, in which each lane adds DOT_TERMS products at a time to 32 bits.
 *
 * The file that includes this one defines DOT_TERMS and DOT_ROWS, the height of a tile, before, and
 * the two functions that are only declared here after. No sum saturates: all of them wrap. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/low_precision/int8_isa.h"
#include "kernels/cpu/low_precision/tiling.h"

/* 128 where vec_dot() takes a's bytes as signed too. They are staged less this. */
#ifndef DOT_BIAS
#define DOT_BIAS 0
#endif

/* DOT_TERMS of a's numbers fill a lane. */
#if DOT_TERMS == 4
typedef uint8_t dot_term;
#else
typedef uint16_t dot_term;
#endif

/* DOT_TERMS signed bytes for each lane, as vec_dot() takes them. */
VECTOR_INLINE vec_bits vec_load_terms(const int8_t *from);

/* Adds to each lane the products of its terms: a's unsigned ones, and b's. */
VECTOR_INLINE vec_bits vec_dot(vec_bits sums, vec_bits a, vec_bits b);

VECTOR_INLINE vec_bits vec_load_bits(const uint32_t *from, int64_t count)
{
    return (vec_bits)vec_load((const float *)from, count);
}

/* Stores the first `count` lanes as terms, with zeros for the rest, and returns those lanes. */
VECTOR_INLINE vec_bits store_terms(dot_term *to, vec_bits numbers, int64_t count)
{
    typedef dot_term vec_terms __attribute__((vector_size(LANES * sizeof(dot_term))));
    vec_bits kept = count < LANES ? (vec_bits)vec_first_lanes(count) : ~(vec_bits){0};
    vec_terms terms = __builtin_convertvector(
        __builtin_convertvector((numbers ^ DOT_BIAS) & kept, vec_halves), vec_terms);
    memcpy(to, &terms, sizeof terms);
    return numbers & kept;
}

VECTOR_INLINE uint32_t sum_of_terms(vec_bits sums, int64_t length)
{
    uint32_t sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum - DOT_BIAS * (uint32_t)length;
}

VECTOR_FUNCTION uint32_t stage_terms(void *to, const uint8_t *from, uint8_t flip, int64_t length)
{
    dot_term *terms = to;
    vec_bits sums = {0};
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES)
        sums += store_terms(terms + i, (vec_bits)vec_from_bytes(from + i) ^ flip, LANES);

    if (i < length) {
        uint8_t rest[LANES] = {0};
        memcpy(rest, from + i, (size_t)(length - i));
        sums += store_terms(terms + i, (vec_bits)vec_from_bytes(rest) ^ flip, length - i);
    }
    return sum_of_terms(sums, length);
}

/* Adding 1.5 * 2^23 rounds to an even integer at a tie, and leaves that in the low bits. */
VECTOR_FUNCTION uint32_t quantize_terms(void *to, const float *x, float scale, uint8_t zero,
                                        int64_t length)
{
    vec low = vec_all(-(float)zero);
    vec high = low + UINT8_MAX;
    vec_bits sums = {0};
    for (int64_t i = 0; i < length; i += LANES) {
        vec steps = vec_min(vec_max(vec_load(x + i, length - i) / scale, low), high);
        vec_bits numbers = ((vec_bits)(steps + 0x1.8p23F) + zero) & UINT8_MAX;
        sums += store_terms((dot_term *)to + i, numbers, length - i);
    }
    return sum_of_terms(sums, length);
}

VECTOR_INLINE void finish_dots(const struct byte_product *p, vec_bits sums, int64_t row,
                               int64_t column)
{
    if (column >= p->n)
        return;

    uint32_t *c = p->c + row * p->c_stride + column;
    sums -= p->row_sums[row] * vec_load_bits(p->b_zeros + column, LANES);
    if (p->a_zeros)
        sums -= (p->a_zeros[row] - DOT_BIAS) * vec_load_bits(p->column_sums + column, LANES);
    else
        sums += vec_load_bits(c, p->n - column);

    vec result = (vec)sums;
    if (p->scales)
        result =
            __builtin_convertvector((vec_mask)sums, vec) * vec_load(p->scales + column, LANES) +
            vec_load(p->bias + column, LANES);
    vec_store((float *)c, result, p->n - column);
}

VECTOR_INLINE void dot_tile(const struct byte_product *p, int64_t first_row, int rows)
{
    vec_bits sums[DOT_ROWS][TILE_VECTORS];
    FOR_TILE(rows, TILE_VECTORS, sums[i][j] = (vec_bits){0});

    const uint32_t *a = p->a + first_row * p->a_stride;
    const int8_t *b = p->b;
    for (const uint32_t *end = a + p->words; a != end; a++, b += PANEL_COLUMNS * DOT_TERMS)
        FOR_TILE(rows, TILE_VECTORS,
                 sums[i][j] = vec_dot(sums[i][j], vec_all_bits(a + i * p->a_stride),
                                      vec_load_terms(b + j * LANES * DOT_TERMS)));

    /* A copy, since the compiler must assume that a store to c changes `p`. */
    const struct byte_product q = *p;
    FOR_TILE(rows, TILE_VECTORS, finish_dots(&q, sums[i][j], first_row + i, j * LANES));
}

VECTOR_FUNCTION void multiply_bytes(const struct byte_product *p)
{
    struct tiling tiling = tiling_of(p->m, DOT_ROWS);
    for (int64_t t = 0; t < tiling.count; t++)
        FOR_HEIGHT(tiling, t, DOT_ROWS, dot_tile(p, tile_start(tiling, t), rows));
}
