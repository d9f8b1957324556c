/* widened.h: codes of 8 bits, for an instruction set whose sums of two products of bytes saturate.
 *
 * The codes are widened to 16 bits, and so x may as well be rounded to 16. A run of a panel is then
 * more than the registers hold, so it waits in L1, and the rows pass it a few at a time. */
#pragma once

#include "kernels/cpu/blocks/codes.h"

#ifndef WIDE_ROWS
#define WIDE_ROWS 4
#endif

/* Whatever 8 bits hold exactly, this does too. */
#define LARGEST_WIDE_TERM (INT8_MAX * 256)

#define RUN_PAIRS (RUN_TERMS / 2)

typedef int16_t vec_signed_shorts __attribute__((vector_size(4 * LANES)));

/* In each lane, the sum of the products of its two signed halves with two terms. */
VECTOR_INLINE vec_bits vec_dot_pairs(vec_bits codes, const int16_t terms[2]);

/* Of each four terms, the even two come first, since a word's even bytes are widened together. */
struct wide_run {
    int16_t terms[RUN_TERMS];
    float scale;
};

VECTOR_FUNCTION void stage_wide(void *runs, int64_t rows, const float *x, int64_t depth)
{
    for (struct wide_run *run = runs; depth > 0; depth -= RUN_TERMS, x += RUN_TERMS, run += rows) {
        struct rounded_run rounded;
        round_run(&rounded, x, LARGEST_WIDE_TERM);

        uint32_t bits[RUN_TERMS];
        UNROLLED
        for (int i = 0; i < RUN_VECTORS; i++) {
            vec ordered = rounded.shifted[i];
            EACH(LANES, ordered[j] = rounded.shifted[i][j / 4 * 4 + j % 2 * 2 + j / 2 % 2]);
            memcpy(bits + i * LANES, &ordered, sizeof ordered);
        }
        for (int i = 0; i < RUN_TERMS; i++)
            run->terms[i] = (int16_t)bits[i];
        run->scale = rounded.scale;
    }
}

static const struct term_format wide_terms = {RUN_TERMS, sizeof(struct wide_run), 0.6, stage_wide};

struct wide_weights {
    vec_bits pairs[RUN_PAIRS][STRIPS];
    vec scales[STRIPS];
};

/* Pair i of a run's codes. */
VECTOR_INLINE vec_bits widen_pair(const struct weight_run *w, int i)
{
    vec_shorts bytes = (vec_shorts)w->codes[i / 2];
    return (vec_bits)((vec_signed_shorts)(i % 2 ? bytes : bytes << 8) >> 8);
}

/* For a constant number of rows. */
VECTOR_INLINE void add_wide_rows(const struct wide_weights *w, const struct wide_run *x,
                                 float (*sums)[PANEL_ROWS], int rows)
{
    vec_bits dots[WIDE_ROWS][STRIPS];
    FOR_TILE(rows, STRIPS, dots[i][j] = (vec_bits){0});

    UNROLLED
    for (int pair = 0; pair < RUN_PAIRS; pair++)
        FOR_TILE(rows, STRIPS, {
            dots[i][j] += vec_dot_pairs(w->pairs[pair][j], x[i].terms + 2 * pair);
            KEEP_IN_REGISTER(dots[i][j]);
        });
    FOR_TILE(rows, STRIPS,
             add_scaled(&sums[i][j * LANES], to_floats(dots[i][j]) * w->scales[j], x[i].scale));
}

VECTOR_FUNCTION __attribute__((noinline)) void add_wide_run(const struct wide_weights *w,
                                                            const struct wide_run *x,
                                                            float (*sums)[PANEL_ROWS], int64_t rows)
{
    for (; rows >= WIDE_ROWS; rows -= WIDE_ROWS, x += WIDE_ROWS, sums += WIDE_ROWS)
        add_wide_rows(w, x, sums, WIDE_ROWS);
    EACH(WIDE_ROWS - 1, if (rows == j + 1) add_wide_rows(w, x, sums, j + 1));
}

VECTOR_INLINE void widen_strip(struct wide_weights *wide, const struct weight_run *w, int strip)
{
    EACH(RUN_PAIRS, wide->pairs[j][strip] = widen_pair(w, j));
    wide->scales[strip] = w->scales[0];
}

/* A single row uses each code once, so that it needs no place to wait in. */
VECTOR_INLINE void add_wide_strip(const struct weight_run *w, const struct wide_run *x, float *sums)
{
    vec_bits dot = {0};
    EACH(RUN_PAIRS, {
        dot += vec_dot_pairs(widen_pair(w, j), x->terms + 2 * j);
        KEEP_IN_REGISTER(dot);
    });
    add_scaled(sums, to_floats(dot) * w->scales[0], x->scale);
}

#define MULTIPLY_WIDENED(format, weights)                                             \
    VECTOR_FUNCTION void multiply_##format(const struct block_product *product)       \
    {                                                                                 \
        float(*sums)[PANEL_ROWS] = product->sums;                                     \
        int64_t rows = product->rows;                                                 \
        struct wide_weights wide;                                                     \
        FOR_RUNS(format, weights, wide_run, {                                         \
            EACH(STRIPS, {                                                            \
                struct weight_run w = {0};                                            \
                unpack_##format(&w, (struct strip){blocks, (size_t)j * LANES}, run);  \
                if (rows == 1)                                                        \
                    add_wide_strip(&w, x, *sums + j * LANES);                         \
                else                                                                  \
                    widen_strip(&wide, &w, j);                                        \
            });                                                                       \
            if (rows > 1)                                                             \
                add_wide_run(&wide, x, sums, rows);                                   \
        });                                                                           \
    }
