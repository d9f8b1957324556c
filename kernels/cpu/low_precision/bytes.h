/* bytes.h: products of bytes, in which each lane adds DOT_TERMS products at a time to 32 bits.
 *
 * The file that includes this one defines DOT_TERMS and DOT_ROWS, the height of a tile, before, and
 * the two functions that are only declared here after. With HAS_TILE_UNIT, it brings its own loops
 * in place of vec_dot(). No sum saturates: all of them wrap. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/low_precision/int8_isa.h"
#include "kernels/cpu/low_precision/lookahead.h"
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

/* Keeps the compiler from regrouping a run of sums, or from holding them in two types at once.
 * Either would spill them. */
#ifndef KEEP_IN_REGISTER
#ifdef __x86_64__
#define KEEP_IN_REGISTER(sums) __asm__("" : "+v"(sums))
#else
#define KEEP_IN_REGISTER(sums) (void)(sums)
#endif
#endif

/* DOT_TERMS signed bytes for each lane, as vec_dot() takes them. */
VECTOR_INLINE vec_bits vec_load_terms(const int8_t *from);

VECTOR_INLINE vec_bits vec_load_bits(const uint32_t *from, int64_t count)
{
    return (vec_bits)vec_load((const float *)from, count);
}

#define DOT_SPAN_WORDS (SPAN_TERMS / DOT_TERMS)

/* The word that holds term k of the row, with so many terms in each. */
static inline uint32_t *staged_word(struct staged_row to, uint64_t k, uint64_t terms)
{
    uint64_t span = k / SPAN_TERMS * (uint64_t)to.rows + (uint64_t)to.row;
    return to.block + span * (SPAN_TERMS / terms) + k % SPAN_TERMS / terms;
}

/* Stores the first `count` lanes as terms, with zeros for the rest, and returns those lanes. */
VECTOR_INLINE vec_bits store_terms(struct staged_row to, int64_t k, vec_bits numbers, int64_t count)
{
    typedef dot_term vec_terms __attribute__((vector_size(LANES * sizeof(dot_term))));
    vec_bits kept = count < LANES ? (vec_bits)vec_first_lanes(count) : ~(vec_bits){0};
    vec_terms terms = __builtin_convertvector(
        __builtin_convertvector((numbers ^ DOT_BIAS) & kept, vec_halves), vec_terms);
    memcpy(staged_word(to, (uint64_t)k, DOT_TERMS), &terms, sizeof terms);
    return numbers & kept;
}

VECTOR_INLINE uint32_t sum_of_terms(vec_bits sums, int64_t length)
{
    uint32_t sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum - DOT_BIAS * (uint32_t)length;
}

VECTOR_FUNCTION uint32_t stage_terms(struct staged_row to, const uint8_t *from, uint8_t flip,
                                     int64_t length)
{
    vec_bits sums = {0};
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES)
        sums += store_terms(to, i, (vec_bits)vec_from_bytes(from + i) ^ flip, LANES);

    if (i < length) {
        uint8_t rest[LANES] = {0};
        memcpy(rest, from + i, (size_t)(length - i));
        sums += store_terms(to, i, (vec_bits)vec_from_bytes(rest) ^ flip, length - i);
    }
    return sum_of_terms(sums, length);
}

/* Adding 1.5 * 2^23 rounds to an even integer at a tie, and leaves that in the low bits. */
VECTOR_FUNCTION uint32_t quantize_terms(struct staged_row to, const float *x, float scale,
                                        uint8_t zero, int64_t length)
{
    vec low = vec_all(-(float)zero);
    vec high = low + UINT8_MAX;
    vec_bits sums = {0};
    for (int64_t i = 0; i < length; i += LANES) {
        vec steps = vec_min(vec_max(vec_load(x + i, length - i) / scale, low), high);
        vec_bits numbers = ((vec_bits)(steps + 0x1.8p23F) + zero) & UINT8_MAX;
        sums += store_terms(to, i, numbers, length - i);
    }
    return sum_of_terms(sums, length);
}

VECTOR_FUNCTION void round_to_steps(const struct step_rounding *rounding)
{
    const struct step_rounding r = *rounding;
    for (int64_t j = 0; j < r.n; j += LANES) {
        vec step = vec_load(r.steps + j, LANES);
        vec low = vec_load(r.lowest + j, LANES);
        vec bias = vec_load(r.bias + j, LANES);
        for (int64_t i = 0; i < r.m; i++) {
            float *c = r.c + i * r.c_stride + j;
            vec steps = vec_min(low + UINT8_MAX, vec_max(low, vec_load(c, r.n - j) / step));
            vec_store(c, (steps + 0x1.8p23F - 0x1.8p23F) * step + bias, r.n - j);
        }
    }
}

/* Products */

typedef vec_bits dot_sums[DOT_ROWS][TILE_VECTORS];

VECTOR_INLINE vec_bits a_zero_term(const struct byte_product *p, int64_t row, int vector)
{
    return (DOT_BIAS - p->a_zeros[row]) * vec_load_bits(p->column_sums + vector * LANES, LANES);
}

VECTOR_INLINE vec_bits earlier_sums(const struct byte_product *p, int64_t row, int vector)
{
    int64_t column = vector * LANES;
    return column < p->n ? vec_load_bits(p->c + row * p->c_stride + column, p->n - column)
                         : (vec_bits){0};
}

VECTOR_INLINE void start_dots(const struct byte_product *p, dot_sums sums, int64_t first_row,
                              int rows)
{
    if (p->has_one_a_zero)
        FOR_TILE(rows, TILE_VECTORS, sums[i][j] = a_zero_term(p, 0, j));
    else if (p->a_zeros)
        FOR_TILE(rows, TILE_VECTORS, sums[i][j] = a_zero_term(p, first_row + i, j));
    else
        FOR_TILE(rows, TILE_VECTORS, sums[i][j] = earlier_sums(p, first_row + i, j));
}

VECTOR_INLINE void finish_dots(const struct byte_product *p, dot_sums sums, int64_t first_row,
                               int rows)
{
    if (p->b_zeros)
        FOR_TILE(rows, TILE_VECTORS,
                 sums[i][j] -=
                 p->row_sums[first_row + i] * vec_load_bits(p->b_zeros + j * LANES, LANES));
    if (p->scales)
        FOR_TILE(rows, TILE_VECTORS,
                 sums[i][j] = (vec_bits)(__builtin_convertvector((vec_mask)sums[i][j], vec) *
                                             vec_load(p->scales + j * LANES, LANES) +
                                         vec_load(p->bias + j * LANES, LANES)));
    store_tile(p->c + first_row * p->c_stride, p->c_stride, p->n, rows, sums);
}

#ifdef HAS_TILE_UNIT
VECTOR_FUNCTION void multiply_bytes(const struct byte_product *p);
#else
/* Adds to each lane the products of its terms: a's unsigned ones, and b's. */
VECTOR_INLINE vec_bits vec_dot(vec_bits sums, vec_bits a, vec_bits b);

#define FETCH_WORDS (DOT_SPAN_WORDS / SPAN_FETCHES(1))

/* Adds the product of a panel with some rows of a block that has `block_rows`. */
VECTOR_INLINE void add_spans(dot_sums sums, int rows, const uint32_t *a, int64_t block_rows,
                             const int8_t *b, int64_t depth, struct lookahead *next)
{
    for (; depth > 0; depth -= SPAN_TERMS, a += block_rows * DOT_SPAN_WORDS) {
        fetch_rows(next);
        for (int word = 0, end = FETCH_WORDS; word < DOT_SPAN_WORDS; end += FETCH_WORDS) {
            fetch_weights(next);

            /* Unrolled in part, this has GCC move the sums from register to register. */
            for (; word < end; word++, b += PANEL_COLUMNS * DOT_TERMS)
                FOR_TILE(rows, TILE_VECTORS, {
                    sums[i][j] = vec_dot(sums[i][j], vec_all_bits(a + i * DOT_SPAN_WORDS + word),
                                         vec_load_terms(b + j * LANES * DOT_TERMS));
                    KEEP_IN_REGISTER(sums[i][j]);
                });
        }
    }
}

VECTOR_INLINE void dot_tile(const struct byte_product *p, struct lookahead *next, int64_t first_row,
                            int rows)
{
    dot_sums sums;
    start_dots(p, sums, first_row, rows);
    add_spans(sums, rows, p->a + first_row * DOT_SPAN_WORDS, p->m, p->b, p->depth, next);
    finish_dots(p, sums, first_row, rows);
}

VECTOR_FUNCTION void multiply_bytes(const struct byte_product *p)
{
    struct tiling tiling = tiling_of(p->m, DOT_ROWS);
    struct lookahead next =
        spread_over(p->next, tiling.count * (p->depth / SPAN_TERMS), SPAN_FETCHES(1));
    for (int64_t t = 0; t < tiling.count; t++)
        FOR_HEIGHT(tiling, t, DOT_ROWS, dot_tile(p, &next, tile_start(tiling, t), rows));
}
#endif
