/* scaled.h: the micro-kernels of int8_linear.c and byte_grid.c. int8_isa.h says what each computes.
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

/* Adds the two signed halves of each lane. */
VECTOR_INLINE vec_bits vec_join_halves(vec_shorts sums);

#define load_weights(from) vec_load_bits((const uint32_t *)(from), LANES)
#else
#define SCALED_TERMS DOT_TERMS
#define SCALED_ROWS DOT_ROWS
#define HAS_SHORT_SUMS false
#define load_weights vec_load_terms
#endif

#define TERM_BITS (32 / SCALED_TERMS)
#define SPAN_WORDS (SPAN_TERMS / SCALED_TERMS)
#define WORD_BYTES (PANEL_COLUMNS * SCALED_TERMS) /* of a panel, for one word of a row */

/* Rows */

#define SPAN_VECTORS (SPAN_TERMS / LANES)

/* 0 times a number is NaN unless that is finite. */
VECTOR_FUNCTION struct bounds find_range(const float *x, int64_t length)
{
    vec below[TILE_VECTORS] = {0}, above[TILE_VECTORS] = {0}, poison[TILE_VECTORS] = {0};
    for (int64_t i = 0; i < length; i += PANEL_COLUMNS) {
        EACH(TILE_VECTORS, {
            int64_t count = length - i - j * LANES;
            vec numbers = count > 0 ? vec_load(x + i + j * LANES, count) : vec_all(0);
            below[j] = vec_min(numbers, below[j]);
            above[j] = vec_max(numbers, above[j]);
            poison[j] = vec_fma(numbers, vec_all(0), poison[j]);
        });
    }

    EACH(TILE_VECTORS, below[0] = vec_min(below[j], below[0]));
    EACH(TILE_VECTORS, above[0] = vec_max(above[j], above[0]));
    return (struct bounds){-vec_largest(-below[0]),
                           vec_largest(above[0]) + vec_sum(group_sum(poison, TILE_VECTORS))};
}

VECTOR_INLINE float largest_size(float *row, const float *x, const float *factors, int64_t depth)
{
    vec lanes[SPAN_VECTORS] = {0};
    for (int64_t k = 0; k < depth; k += SPAN_TERMS) {
        EACH(SPAN_VECTORS, {
            vec numbers = vec_load(x + k + j * LANES, LANES);
            if (factors) {
                numbers *= vec_load(factors + k + j * LANES, LANES);
                vec_store(row + k + j * LANES, numbers, LANES);
            }
            lanes[j] = vec_max(vec_abs(numbers), lanes[j]);
        });
    }

    EACH(SPAN_VECTORS - 1, lanes[0] = vec_max(lanes[j + 1], lanes[0]));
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

/* The sums of a span's two groups, in alternate lanes, become one in each half of the lanes. */
VECTOR_INLINE vec sum_groups(vec first, vec second)
{
    vec sums = vec_zip_low(first, second) + vec_zip_high(first, second);
    UNROLLED
    for (int joined = 2; joined < LANES; joined *= 2)
        sums = vec_zip_low(sums, sums) + vec_zip_high(sums, sums);
    return sums;
}

VECTOR_FUNCTION struct extent measure_row(float *row, const float *x, const float *factors,
                                          int64_t depth)
{
    float largest =
        factors ? largest_size(row, x, factors, depth) : largest_size(row, row, NULL, depth);
    largest = largest < LEAST_ROW_SIZE ? 0 : largest;
    float factor = largest > 0 ? 1 / largest : 0;

    vec all = vec_all(0);
    vec most = vec_all(0);
    for (const float *end = row + depth; row < end; row += SPAN_TERMS) {
        vec first = group_squares(row, factor);
        vec second = group_squares(row + GROUP_TERMS, factor);
        all += first + second;
        most = vec_max(sum_groups(first, second), most);
    }
    return (struct extent){largest, vec_sum(all), MAX(most[0], most[LANES / 2])};
}

/* Outliers are few, so a lane collects a bit for each of 32 vectors before anything branches. */
VECTOR_FUNCTION int64_t find_outliers(int32_t *places, int64_t most, const float *row, float least,
                                      int64_t depth)
{
    int64_t count = 0;
    for (int32_t first = 0; first < depth; first += 32 * LANES) {
        vec_bits found = {0};
        for (int64_t k = MIN(depth, first + 32 * LANES) - LANES; k >= first; k -= LANES)
            found += found - (vec_bits)(vec_abs(vec_load(row + k, LANES)) > least);

        for (int32_t lane = 0; lane < LANES; lane++)
            for (uint32_t bits = found[lane]; bits && count < most; bits &= bits - 1)
                places[count++] = first + __builtin_ctz(bits) * LANES + lane;
    }
    return count;
}

/* Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits. */
VECTOR_FUNCTION void round_terms(struct staged_row to, const float *row, float factor, int offset,
                                 int64_t depth)
{
    vec rounder = vec_all(0x1.8p23F + (float)offset);
    for (int64_t k = 0; k < depth; k += LINE_WORDS * SCALED_TERMS) {
        uint32_t *words = staged_word(to, (uint64_t)k, SCALED_TERMS);
        vec_bits line[LINE_WORDS / LANES] = {0};
        FOR_TILE(SCALED_TERMS, LINE_WORDS / LANES, {
            vec x = vec_load(row + k + i * LINE_WORDS + j * LANES, LANES);
            line[j] |= ((vec_bits)vec_fma(x, vec_all(factor), rounder) & UINT8_MAX)
                       << i * TERM_BITS;
        });
        FOR_TILE(1, LINE_WORDS / LANES, vec_store((float *)words + j * LANES, (vec)line[j], LANES));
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

VECTOR_INLINE void add_outliers(const struct scaled_product *product)
{
    /* A copy, since the compiler must assume that a store to c changes the product. */
    const struct scaled_product p = *product;
    for (const struct outlier *at = p.outliers; at < p.outliers + p.outlier_count; at++) {
        float *c = p.c + at->row * p.c_stride;
        EACH(TILE_VECTORS, {
            int64_t count = p.n - j * LANES;
            vec terms = at->value * weights_at(p.b.bytes, (uint32_t)at->k, j);
            if (count > 0)
                vec_store(c + j * LANES,
                          vec_fma(terms, vec_load(p.b.scales + j * LANES, LANES),
                                  vec_load(c + j * LANES, count)),
                          count);
        });
    }
}

VECTOR_INLINE void finish_scaled(const struct scaled_product *p, scaled_sums totals,
                                 int64_t first_row, int rows)
{
    FOR_TILE(rows, TILE_VECTORS, {
        vec sums =
            __builtin_convertvector((vec_mask)totals[i][j], vec) * p->a_scales[first_row + i];
        totals[i][j] = (vec_bits)vec_fma(sums, vec_load(p->b.scales + j * LANES, LANES),
                                         vec_load(p->b.bias + j * LANES, LANES));
    });
    store_tile(p->c + first_row * p->c_stride, p->c_stride, p->n, rows, totals);
}

#ifdef HAS_TILE_UNIT
VECTOR_FUNCTION void multiply_scaled(const struct scaled_product *p);
#else
#ifdef SHORT_SUMS
VECTOR_INLINE void sum_scaled(const struct scaled_product *p, struct lookahead *next,
                              scaled_sums totals, const uint32_t *a, int rows)
{
    const uint32_t *starts = p->b.starts;
    const int8_t *b = p->b.bytes;
    FOR_TILE(rows, TILE_VECTORS, totals[i][j] = (vec_bits){0});

    for (int64_t depth = p->depth; depth > 0; depth -= SPAN_TERMS, starts += PANEL_COLUMNS) {
        fetch_rows(next);
        EACH(SPAN_FETCHES(1), fetch_weights(next));
        vec_shorts sums[SCALED_ROWS][TILE_VECTORS];
        FOR_TILE(rows, TILE_VECTORS,
                 sums[i][j] = (vec_shorts)vec_load_bits(starts + j * LANES, LANES));

        /* Unrolled only in part, this has GCC move the sums from register to register. */
        UNROLLED
        for (int word = 0; word < SPAN_WORDS; word++, b += WORD_BYTES)
            FOR_TILE(rows, TILE_VECTORS, {
                sums[i][j] += vec_pair_sums(vec_all_bits(a + i * SPAN_WORDS + word),
                                            load_weights(b + j * LANES * SCALED_TERMS));
                KEEP_IN_REGISTER(sums[i][j]);
            });
        a += p->m * SPAN_WORDS;
        FOR_TILE(rows, TILE_VECTORS, totals[i][j] += vec_join_halves(sums[i][j]));
    }
}
#else
VECTOR_INLINE void sum_scaled(const struct scaled_product *p, struct lookahead *next,
                              scaled_sums totals, const uint32_t *a, int rows)
{
    FOR_TILE(rows, TILE_VECTORS, totals[i][j] = vec_load_bits(p->b.starts + j * LANES, LANES));
    add_spans(totals, rows, a, p->m, p->b.bytes, p->depth, next);
}
#endif

VECTOR_INLINE void scaled_tile(const struct scaled_product *p, struct lookahead *next,
                               int64_t first_row, int rows)
{
    scaled_sums totals;
    sum_scaled(p, next, totals, p->a + first_row * SPAN_WORDS, rows);
    finish_scaled(p, totals, first_row, rows);
}

VECTOR_FUNCTION void multiply_scaled(const struct scaled_product *p)
{
    struct tiling tiling = tiling_of(p->m, SCALED_ROWS);
    struct lookahead next =
        spread_over(p->next, tiling.count * (p->depth / SPAN_TERMS), SPAN_FETCHES(1));
    for (int64_t t = 0; t < tiling.count; t++)
        FOR_HEIGHT(tiling, t, SCALED_ROWS, scaled_tile(p, &next, tile_start(tiling, t), rows));
    add_outliers(p);
}
#endif
