/* codes.h: panels of quantized weights, multiplied with x in integers.
 *
 * A strip's run of weights is unpacked into registers, and stays there while every row of the tile
 * passes by. The rows' sums are in L1. So one loop serves any number of rows, and the unpacking is
 * shared by all of them.
 *
 * The file that includes this defines vec_dot(), or SHORT_SUMS and the two functions for that. It
 * defines LACKS_SIGNED_CODES if its products take only unsigned ones. */
#pragma once

#include "kernels/cpu/blocks/rounding.h"

/* For each lane, the sum of products of its codes in 4 or 8 words with as many terms. */
VECTOR_INLINE vec_bits vec_dot(const vec_bits *codes, const int8_t *terms, int words, int code_bits);

/* Keeps the compiler from regrouping a chain of sums, which would spill its operands. */
#ifndef KEEP_IN_REGISTER
#define KEEP_IN_REGISTER(sums) __asm__("" : "+v"(sums))
#endif

#ifdef SHORT_SUMS
typedef uint16_t vec_shorts __attribute__((vector_size(4 * LANES)));

/* In each half of a lane: the products of its two codes with two of the four terms, summed. */
VECTOR_INLINE vec_shorts vec_pair_sums(vec_bits codes, const int8_t terms[4]);

/* Adds the two signed halves of each lane. */
VECTOR_INLINE vec_bits vec_join_halves(vec_shorts sums);

/* Sums stay in 16 bits for as many words as they are sure to fit. */
VECTOR_INLINE vec_bits vec_dot(const vec_bits *codes, const int8_t *terms, int words, int code_bits)
{
    int span = MIN(MAX(128 >> code_bits, 1), words);
    vec_bits sums = {0};
    vec_shorts pairs = {0};
    EACH(words, {
        pairs += vec_pair_sums(codes[j], terms + 4 * j);
        KEEP_IN_REGISTER(pairs);
        if ((j + 1) % span == 0) {
            sums += vec_join_halves(pairs);
            pairs = (vec_shorts){0};
        }
    });
    return sums;
}
#endif

/* The run's part of the sums, but for the terms' scale. */
VECTOR_INLINE vec run_product(const struct weight_run *w, const struct byte_run *x)
{
    if (!w->has_halves) {
        vec dot = to_floats(vec_dot(w->codes, x->terms, RUN_WORDS, w->code_bits));
        return w->has_offsets ? vec_fma(dot, w->scales[0], w->offsets[0] * x->sum)
                              : dot * w->scales[0];
    }

    vec sum = vec_fma(w->offsets[1], vec_all(x->half_sums[1]), w->offsets[0] * x->half_sums[0]);
    EACH(2, {
        vec_bits dot = vec_dot(w->codes + j * RUN_WORDS / 2, x->terms + j * RUN_TERMS / 2,
                               RUN_WORDS / 2, w->code_bits);
        sum = vec_fma(to_floats(dot), w->scales[j], sum);
    });
    return sum;
}

VECTOR_INLINE void add_scaled(float *sums, vec product, float scale)
{
    vec_store(sums, vec_fma(product, vec_all(scale), vec_load(sums, LANES)), LANES);
}

VECTOR_INLINE void add_strip(struct weight_run *w, const struct byte_run *x,
                             float (*sums)[PANEL_ROWS], int64_t rows, size_t first_lane)
{
#ifdef LACKS_SIGNED_CODES
    if (w->code_bits == 8) {
        EACH(RUN_WORDS, w->codes[j] ^= 0x80808080);
        set_centred_scale(w, 0, w->scales[0], 128);
    }
#endif
    for (const struct byte_run *end = x + rows; x < end; x++, sums++)
        add_scaled(*sums + first_lane, run_product(w, x), x->scale);
}

#ifndef RUN_UNROLL
#define RUN_UNROLL
#endif

/* Runs a statement for each run of a product with blocks of this format, with `blocks` at the run's
 * block, `run` its number there, and `x` at its terms. */
#define FOR_RUNS(format, weights, run_type, statement)                                         \
    do {                                                                                       \
        const struct run_type *x = product->terms;                                             \
        const uint8_t *blocks = product->blocks;                                               \
        const size_t run_bytes = PANEL_ROWS * sizeof(struct format) * RUN_TERMS / (weights);   \
        for (int64_t left = product->depth; left > 0; left -= (weights)) {                     \
            RUN_UNROLL for (int run = 0; run < (weights) / RUN_TERMS; run++, x += rows) {                 \
                prefetch_weights(blocks + (size_t)run * run_bytes, run_bytes);                 \
                statement;                                                                     \
            }                                                                                  \
            blocks += PANEL_ROWS * sizeof(struct format);                                      \
        }                                                                                      \
    } while (0)

/* Defines multiply_q4_0() and the like. */
#define MULTIPLY_CODES(format, weights)                                                \
    VECTOR_FUNCTION void multiply_##format(const struct block_product *product)        \
    {                                                                                  \
        float(*sums)[PANEL_ROWS] = product->sums;                                      \
        int64_t rows = product->rows;                                                  \
        FOR_RUNS(format, weights, byte_run, EACH(STRIPS, {                             \
                     struct weight_run w = {0};                                        \
                     unpack_##format(&w, (struct strip){blocks, (size_t)j * LANES}, run); \
                     add_strip(&w, x, sums, rows, (size_t)j * LANES);                  \
                 }));                                                                  \
    }
