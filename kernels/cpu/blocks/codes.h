/* codes.h: panels of quantized weights, multiplied with x in integers, a run at a time.
 *
 * For one row, a strip's run is unpacked into registers and used at once. For more, the panel's run
 * is unpacked into L1 and the rows pass it, CODE_ROWS at a time. Sums of integers are exact, and
 * both ways take the same steps in f32, so they give the same bits.
 *
 * The file that includes this defines CODE_ROWS, and WIDENS_SIGNED_CODES to use wide_rows.h. */
#pragma once

#include "kernels/cpu/blocks/byte_rows.h"

#ifdef WIDENS_SIGNED_CODES
#include "kernels/cpu/blocks/wide_rows.h"
#define IS_WIDENED(form) ((form) == CODES_SIGNED)
#define TERMS_FOR(form) (IS_WIDENED(form) ? &wide_terms : &byte_terms)
#else
#define IS_WIDENED(form) ((void)(form), false)
#define TERMS_FOR(form) (&byte_terms)
#define widen_codes(w) (void)(w)
#define add_wide_rows(tile) (void)(tile)
#endif

VECTOR_INLINE void adapt_codes(enum code_form form, struct weight_run *w)
{
    if (IS_WIDENED(form))
        widen_codes(w);
}

VECTOR_INLINE void add_rows(enum code_form form, struct run_tile tile)
{
    if (IS_WIDENED(form))
        add_wide_rows(tile);
    else
        add_byte_rows(form, tile);
}

/* Two halves need twice the registers. */
VECTOR_INLINE void add_all_rows(enum code_form form, const struct weight_run *w, const char *x,
                                float *sums, int64_t rows)
{
    const int step = form == CODES_IN_HALVES ? DIV_CEIL(CODE_ROWS, 2) : CODE_ROWS;
    for (; rows >= step; rows -= step, sums += step * PANEL_ROWS) {
        add_rows(form, (struct run_tile){w, x, sums, STRIPS, step});
        x += (size_t)step * TERMS_FOR(form)->run_bytes;
    }
    EACH(step - 1, if (rows == j + 1) add_rows(form, (struct run_tile){w, x, sums, STRIPS, j + 1}));
}

/* The types of one form share these, which keeps the code small. */
#define ADD_RUN(form)                                                         \
    VECTOR_FUNCTION __attribute__((noinline)) void add_run_##form(            \
        const struct weight_run *w, const char *x, float *sums, int64_t rows) \
    {                                                                         \
        add_all_rows(form, w, x, sums, rows);                                 \
    }
ADD_RUN(CODES_OF_4)
ADD_RUN(CODES_OF_5)
ADD_RUN(CODES_IN_HALVES)
ADD_RUN(CODES_SIGNED)

/* Defines multiply_q4_0() and the like, from a row of QUANTIZED_TYPE_LIST. */
#define MULTIPLY_CODES(name, format, runs, form)                                         \
    VECTOR_FUNCTION void multiply_##format(const struct block_product *product)          \
    {                                                                                    \
        const size_t run_bytes = PANEL_ROWS * sizeof(struct format) / (runs);            \
        const uint8_t *panel = product->blocks;                                          \
        const char *x = product->terms;                                                  \
        float *sums = *product->sums;                                                    \
        int64_t rows = product->rows;                                                    \
                                                                                         \
        for (size_t i = 0, count = (size_t)product->depth / RUN_TERMS; i < count; i++) { \
            const uint8_t *blocks = panel + i / (runs) * (runs)*run_bytes;               \
            int run = (int)(i % (runs));                                                 \
            prefetch_weights(panel + i * run_bytes, run_bytes);                          \
            if (rows == 1) {                                                             \
                EACH(STRIPS, {                                                           \
                    struct weight_run w;                                                 \
                    unpack_##format(&w, strip_of(blocks, j), run);                       \
                    adapt_codes(form, &w);                                               \
                    add_rows(form, (struct run_tile){&w, x, sums + j * LANES, 1, 1});    \
                });                                                                      \
            } else {                                                                     \
                struct weight_run w[STRIPS];                                             \
                EACH(STRIPS, {                                                           \
                    unpack_##format(&w[j], strip_of(blocks, j), run);                    \
                    adapt_codes(form, &w[j]);                                            \
                });                                                                      \
                add_run_##form(w, x, sums, rows);                                        \
            }                                                                            \
            x += (size_t)rows * TERMS_FOR(form)->run_bytes;                              \
        }                                                                                \
    }
