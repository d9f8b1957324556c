/* scaled.h: the micro-kernels of int8_linear.c. int8_isa.h says what each computes.
 *
 * They use the vec_dot() of bytes.h, unless the file that includes this one defines SHORT_SUMS and
 * SCALED_ROWS, a tile's height, before, and the two functions that are only declared here after. */
#pragma once

#include "kernels/cpu/low_precision/bytes.h"

#ifdef SHORT_SUMS
#define SCALED_TERMS 4
#define HAS_SHORT_SUMS true

typedef uint16_t vec_shorts __attribute__((vector_size(4 * LANES)));

/* For each half of a lane: the sum of two products of a's unsigned bytes with b's, saturated. */
VECTOR_INLINE vec_shorts vec_pair_sums(vec_bits a, vec_bits b);

/* Keeps the compiler from regrouping a run of sums, which would spill them. */
#ifndef KEEP_IN_REGISTER
#define KEEP_IN_REGISTER(sums) __asm__("" : "+v"(sums))
#endif

/* Adds the two signed halves of each lane. */
VECTOR_INLINE vec_bits vec_join_halves(vec_shorts sums);

VECTOR_INLINE vec_shorts add_products(vec_shorts sums, vec_bits a, vec_bits b)
{
    sums += vec_pair_sums(a, b);
    KEEP_IN_REGISTER(sums);
    return sums;
}

typedef vec_shorts span_sums[SCALED_ROWS][TILE_VECTORS];

#define load_weights(from) vec_load_bits((const uint32_t *)(from), LANES)
#else
#define SCALED_TERMS DOT_TERMS
#define SCALED_ROWS DOT_ROWS
#define HAS_SHORT_SUMS false
#define load_weights vec_load_terms
#define add_products vec_dot
typedef vec_bits span_sums[SCALED_ROWS][TILE_VECTORS];
#endif

#define TERM_BITS (32 / SCALED_TERMS)
#define SPAN_WORDS (SPAN_TERMS / SCALED_TERMS)
#define WORD_BYTES (PANEL_COLUMNS * SCALED_TERMS) /* of a panel, for one word of a row */

/* Rows */

VECTOR_FUNCTION float largest_size(const float *row, int64_t depth)
{
    vec lanes[SPAN_TERMS / LANES] = {0};
    for (const float *end = row + depth; row < end; row += SPAN_TERMS)
        FOR_TILE(1, SPAN_TERMS / LANES,
                 lanes[j] = vec_max(vec_abs(vec_load(row + j * LANES, LANES)), lanes[j]));

    FOR_TILE(1, SPAN_TERMS / LANES, lanes[0] = vec_max(lanes[j], lanes[0]));
    return vec_largest(lanes[0]);
}

VECTOR_INLINE vec group_squares(const float *group, float factor)
{
    vec sums = vec_all(0);
    UNROLLED
    for (int i = 0; i < GROUP_TERMS; i += LANES) {
        vec x = vec_load(group + i, LANES) * factor;
        sums = vec_fma(x, x, sums);
    }
    return sums;
}

/* A span's two groups are summed together, in alternate lanes and then in halves. */
VECTOR_FUNCTION void sum_squares(float *squares, const float *row, float factor, int64_t depth)
{
    for (const float *end = row + depth; row < end; row += SPAN_TERMS, squares += 2) {
        vec first = group_squares(row, factor);
        vec second = group_squares(row + GROUP_TERMS, factor);
        vec sums = vec_zip_low(first, second) + vec_zip_high(first, second);
        UNROLLED
        for (int joined = 2; joined < LANES; joined *= 2)
            sums = vec_zip_low(sums, sums) + vec_zip_high(sums, sums);
        squares[0] = sums[0];
        squares[1] = sums[LANES / 2];
    }
}

/* Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits. */
VECTOR_FUNCTION void round_terms(uint32_t *words, const float *row, float factor, int offset,
                                 int64_t depth)
{
    vec rounder = vec_all(0x1.8p23F + (float)offset);
    for (const float *end = row + depth; row < end; row += LINE_WORDS * SCALED_TERMS) {
        vec_bits line[LINE_WORDS / LANES] = {0};
        FOR_TILE(SCALED_TERMS, LINE_WORDS / LANES, {
            vec x = vec_load(row + i * LINE_WORDS + j * LANES, LANES);
            line[j] |= ((vec_bits)vec_fma(x, vec_all(factor), rounder) & UINT8_MAX)
                       << i * TERM_BITS;
        });
        FOR_TILE(1, LINE_WORDS / LANES, vec_store((float *)words + j * LANES, (vec)line[j], LANES));
        words += LINE_WORDS;
    }
}

/* Products */

typedef vec_bits scaled_sums[SCALED_ROWS][TILE_VECTORS];

/* Row k of a panel's bytes. */
VECTOR_INLINE vec weights_at(const int8_t *bytes, uint32_t k, int vector)
{
    uint32_t word = k / (LINE_WORDS * SCALED_TERMS) * LINE_WORDS + k % LINE_WORDS;
    uint32_t above = SCALED_TERMS - 1 - k / LINE_WORDS % SCALED_TERMS;
    vec_bits terms = load_weights(bytes + word * WORD_BYTES + vector * LANES * SCALED_TERMS);
    return __builtin_convertvector((vec_mask)(terms << above * TERM_BITS) >> (32 - TERM_BITS), vec);
}

VECTOR_INLINE void finish_scaled(const struct scaled_product *p, scaled_sums totals,
                                 int64_t first_row, int rows)
{
    vec y[SCALED_ROWS][TILE_VECTORS];
    FOR_TILE(rows, TILE_VECTORS,
             y[i][j] =
                 __builtin_convertvector((vec_mask)totals[i][j], vec) * p->a_scales[first_row + i]);

    const struct outlier *end = p->outliers + p->outliers_before[first_row + rows];
    for (const struct outlier *at = p->outliers + p->outliers_before[first_row]; at < end; at++) {
        vec *row = y[at->row - first_row];
        FOR_TILE(1, TILE_VECTORS,
                 row[j] = vec_fma(vec_all(at->value), weights_at(p->b.bytes, (uint32_t)at->k, j),
                                  row[j]));
    }

    /* Copies, since the compiler must assume that a store to c changes `p`. */
    int64_t stride = p->c_stride;
    int64_t columns = p->n;
    float *c = p->c + first_row * stride;
    UNROLLED
    for (int at = 0; at < PANEL_COLUMNS; at += LANES) {
        if (at >= columns)
            break;
        vec scales = vec_load(p->b.scales + at, LANES);
        vec bias = vec_load(p->b.bias + at, LANES);
        FOR_TILE(
            rows, 1,
            vec_store(c + i * stride + at, vec_fma(y[i][at / LANES], scales, bias), columns - at));
    }
}

VECTOR_INLINE void add_span(span_sums sums, int rows, const uint32_t *a, int64_t a_stride,
                            const int8_t *b)
{
    _Pragma("GCC unroll 4") for (const uint32_t *end = a + SPAN_WORDS; a != end;
                                 a++, b += WORD_BYTES)
        FOR_TILE(rows, TILE_VECTORS,
                 sums[i][j] = add_products(sums[i][j], vec_all_bits(a + i * a_stride),
                                           load_weights(b + j * LANES * SCALED_TERMS)));
}

/* With each span it fetches `ahead_step` more bytes from `ahead` on. */
VECTOR_INLINE void scaled_tile(const struct scaled_product *p, int64_t first_row, int rows,
                               const char *ahead, int64_t ahead_step)
{
    const uint32_t *a = p->a + first_row * p->a_stride;
    const uint32_t *starts = p->b.starts;
    const int8_t *b = p->b.bytes;
    scaled_sums totals;
    FOR_TILE(rows, TILE_VECTORS,
             totals[i][j] =
                 HAS_SHORT_SUMS ? (vec_bits){0} : vec_load_bits(starts + j * LANES, LANES));
    FOR_TILE(rows, DIV_CEIL(PANEL_COLUMNS, 16),
             __builtin_prefetch(p->c + (first_row + i) * p->c_stride + j * 16));

    for (int64_t k = 0; k < p->depth;
         k += SPAN_TERMS, a += SPAN_WORDS, b += SPAN_WORDS * WORD_BYTES) {
        for (const char *end = ahead + ahead_step; ahead < end; ahead += CACHE_LINE_BYTES)
            __builtin_prefetch(ahead, 0, 2);

#ifdef SHORT_SUMS
        span_sums sums;
        FOR_TILE(rows, TILE_VECTORS,
                 sums[i][j] = (vec_shorts)vec_load_bits(starts + j * LANES, LANES));
        add_span(sums, rows, a, p->a_stride, b);
        FOR_TILE(rows, TILE_VECTORS, totals[i][j] += vec_join_halves(sums[i][j]));
        starts += PANEL_COLUMNS;
#else
        add_span(totals, rows, a, p->a_stride, b);
#endif
    }
    finish_scaled(p, totals, first_row, rows);
}

VECTOR_FUNCTION void multiply_scaled(const struct scaled_product *p)
{
    struct tiling tiling = tiling_of(p->m, SCALED_ROWS);
    int64_t spans = p->depth / SPAN_TERMS;
    int64_t ahead_step =
        ROUND_UP(DIV_CEIL(p->next_bytes, tiling.count * spans), (int64_t)CACHE_LINE_BYTES);

    for (int64_t t = 0; t < tiling.count; t++)
        FOR_HEIGHT(tiling, t, SCALED_ROWS,
                   scaled_tile(p, tile_start(tiling, t), rows, p->next + t * spans * ahead_step,
                               ahead_step));
}
