/* wide_rows.h: as byte_rows.h, for codes of 8 bits, which are widened to 16, and x is rounded to
 * 16. AVX2's sums of bytes would saturate. With VNNI it is for accuracy: x's rounding would cost as
 * much as the weights' own, and most files keep their head in such codes. */
#pragma once

#include "kernels/cpu/blocks/byte_rows.h"

/* Whatever 8 bits hold exactly, this does too. */
#define LARGEST_WIDE_TERM (INT8_MAX * 256)

typedef uint16_t vec_shorts __attribute__((vector_size(4 * LANES)));
typedef int16_t vec_signed_shorts __attribute__((vector_size(4 * LANES)));

/* Adds to each lane the products of its two signed halves of codes with two terms. */
VECTOR_INLINE vec_bits vec_dot_pairs(vec_bits sums, vec_bits codes, const int16_t terms[2]);

/* Puts each four lanes in the order 0, 2, 1, 3. */
VECTOR_INLINE vec vec_evens_first(vec value);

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
        EACH(RUN_VECTORS, rounded.shifted[j] = vec_evens_first(rounded.shifted[j]));
        EACH(RUN_VECTORS, memcpy(bits + j * LANES, &rounded.shifted[j], sizeof(vec)));
        for (int i = 0; i < RUN_TERMS; i++)
            run->terms[i] = (int16_t)bits[i];
        run->scale = rounded.scale;
    }
}

static const struct term_format wide_terms = {RUN_TERMS, sizeof(struct wide_run), 0.7, stage_wide};

/* Word i becomes the words 2i and 2i + 1, so the last goes first. */
VECTOR_INLINE void widen_codes(struct weight_run *w)
{
    UNROLLED
    for (int i = RUN_WORDS - 1; i >= 0; i--) {
        vec_shorts bytes = (vec_shorts)w->codes[i];
        w->codes[2 * i] = (vec_bits)((vec_signed_shorts)(bytes << 8) >> 8);
        w->codes[2 * i + 1] = (vec_bits)((vec_signed_shorts)bytes >> 8);
    }
}

VECTOR_INLINE void add_wide_rows(struct run_tile tile)
{
    const struct wide_run *x = tile.x;
    vec_bits dots[CODE_ROWS][STRIPS];
    FOR_TILE(tile.rows, tile.strips, dots[i][j] = (vec_bits){0});

    UNROLLED
    for (int word = 0; word < 2 * RUN_WORDS; word++)
        FOR_TILE(tile.rows, tile.strips,
                 dots[i][j] =
                     vec_dot_pairs(dots[i][j], tile.w[j].codes[word], x[i].terms + 2 * word));
    FOR_TILE(tile.rows, tile.strips,
             add_scaled(tile, i, j, to_floats(dots[i][j]) * tile.w[j].scales[0], x[i].scale));
}
