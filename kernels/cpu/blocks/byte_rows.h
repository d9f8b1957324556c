/* byte_rows.h: multiplies a run of unpacked weights with rows of x that are rounded to bytes.
 *
 * The file that includes this defines SHORT_SUMS and its two functions, or else vec_dot(). */
#pragma once

#include "kernels/cpu/blocks/rounding.h"

/* Keeps the compiler from regrouping a chain of sums, which would spill its operands. */
#ifndef KEEP_IN_REGISTER
#define KEEP_IN_REGISTER(sums) __asm__("" : "+v"(sums))
#endif

#ifdef SHORT_SUMS
typedef uint16_t vec_sums __attribute__((vector_size(4 * LANES)));

/* In each half of a lane: the sum of its two codes' products with two of the four terms. */
VECTOR_INLINE vec_sums vec_pair_sums(vec_bits codes, const int8_t terms[4]);

/* Adds the two signed halves of each lane. */
VECTOR_INLINE vec_bits vec_join_halves(vec_sums sums);

/* For how many words of codes the sums are sure to fit. */
VECTOR_INLINE int words_per_sum(enum code_form form)
{
    return form == CODES_OF_4 ? 8 : form == CODES_OF_5 ? 4 : form == CODES_IN_HALVES ? 2 : 1;
}

VECTOR_INLINE vec_sums vec_dot(vec_sums sums, vec_bits codes, const int8_t *terms, int word)
{
    sums += vec_pair_sums(codes, terms + 4 * word);
    KEEP_IN_REGISTER(sums);
    return sums;
}
#else
typedef vec_bits vec_sums;
#define vec_join_halves(sums) (sums)
#define words_per_sum(form) ((void)(form), RUN_WORDS)

/* Adds the products of each lane's four codes with one word of a run's terms. */
VECTOR_INLINE vec_sums vec_dot(vec_sums sums, vec_bits codes, const int8_t *terms, int word);
#endif

/* Some strips of one run, and some rows. Both counts are constants, and the second is at most
 * CODE_ROWS. */
struct run_tile {
    const struct weight_run *w;
    const void *x; /* each row's run of terms */
    float *sums;   /* of the first strip in the first row */
    int strips, rows;
};

VECTOR_INLINE void add_scaled(struct run_tile tile, int row, int strip, vec product, float scale)
{
    float *sums = tile.sums + row * PANEL_ROWS + strip * LANES;
    vec_store(sums, vec_fma(product, vec_all(scale), vec_load(sums, LANES)), LANES);
}

/* The sums of products of codes and terms, over `words` words from `first` on. */
VECTOR_INLINE void dot_bytes(vec_bits dots[][STRIPS], enum code_form form, struct run_tile tile,
                             int first, int words)
{
    const struct byte_run *x = tile.x;
    int span = MIN(words_per_sum(form), words);
    vec_sums sums[CODE_ROWS][STRIPS];
    FOR_TILE(tile.rows, tile.strips, dots[i][j] = (vec_bits){0});

    UNROLLED
    for (int word = first; word < first + words; word++) {
        FOR_TILE(tile.rows, tile.strips,
                 sums[i][j] = vec_dot(word % span == 0 ? (vec_sums){0} : sums[i][j],
                                      tile.w[j].codes[word], x[i].terms, word));
        if ((word + 1) % span == 0)
            FOR_TILE(tile.rows, tile.strips, dots[i][j] += vec_join_halves(sums[i][j]));
    }
}

VECTOR_INLINE vec scale_dot(enum code_form form, const struct weight_run *w, vec_bits dot,
                            float sum)
{
    return form != CODES_SIGNED ? vec_fma(to_floats(dot), w->scales[0], w->offsets[0] * sum)
                                : to_floats(dot) * w->scales[0];
}

VECTOR_INLINE void add_byte_rows(enum code_form form, struct run_tile tile)
{
    const struct byte_run *x = tile.x;
    vec_bits dots[CODE_ROWS][STRIPS];
    if (form != CODES_IN_HALVES) {
        dot_bytes(dots, form, tile, 0, RUN_WORDS);
        FOR_TILE(
            tile.rows, tile.strips,
            add_scaled(tile, i, j, scale_dot(form, &tile.w[j], dots[i][j], x[i].sum), x[i].scale));
        return;
    }

    vec products[CODE_ROWS][STRIPS];
    dot_bytes(dots, form, tile, 0, RUN_WORDS / 2);
    FOR_TILE(tile.rows, tile.strips,
             products[i][j] = scale_dot(form, &tile.w[j], dots[i][j], x[i].half_sums[0]));

    dot_bytes(dots, form, tile, RUN_WORDS / 2, RUN_WORDS / 2);
    FOR_TILE(tile.rows, tile.strips, {
        vec sum = vec_fma(tile.w[j].offsets[1], vec_all(x[i].half_sums[1]), products[i][j]);
        add_scaled(tile, i, j, vec_fma(to_floats(dots[i][j]), tile.w[j].scales[1], sum),
                   x[i].scale);
    });
}
