/* floats.h: panels of F32, F16 and BF16 weights, which are widened in registers and multiplied in
 * f32. The file that includes this defines FLOAT_ROWS: for how many rows it can hold a panel's
 * sums.
 */
#pragma once

#include "kernels/cpu/blocks/lanes.h"

/* A run of a panel stays in L1 while the tile's rows take turns with it. */
#define FLOAT_RUN_TERMS 128

struct float_run {
    float terms[FLOAT_RUN_TERMS];
};

VECTOR_FUNCTION void stage_floats(void *runs, int64_t rows, const float *x, int64_t depth)
{
    struct float_run *run = runs;
    for (int64_t k = 0; k < depth; k += FLOAT_RUN_TERMS, run += rows)
        memcpy(run->terms, x + k, (size_t)MIN(depth - k, FLOAT_RUN_TERMS) * sizeof *x);
}

static const struct term_format float_terms = {FLOAT_RUN_TERMS, sizeof(struct float_run), 1,
                                               stage_floats};

VECTOR_INLINE vec load_weights(enum block_type type, struct strip strip)
{
    if (type == BLOCK_F32)
        return (vec)strip_word(strip, 0);
    return type == BLOCK_F16 ? strip_f16(strip, 0)
                             : (vec)(vec_widen_halves(strip_half(strip, 0)) << 16);
}

VECTOR_INLINE size_t bytes_per_term(enum block_type type)
{
    return PANEL_ROWS * (type == BLOCK_F32 ? sizeof(float) : sizeof(uint16_t));
}

/* For at most a run, and a constant number of rows. */
VECTOR_INLINE void add_float_run(enum block_type type, const struct block_product *part, int rows)
{
    const struct float_run *runs = part->terms;
    const uint8_t *blocks = part->blocks;
    vec sums[FLOAT_ROWS][STRIPS];
    FOR_TILE(rows, STRIPS, sums[i][j] = (vec){0});

    for (int64_t k = 0; k < part->depth; k++, blocks += bytes_per_term(type)) {
        prefetch_weights(blocks, bytes_per_term(type));
        vec weights[STRIPS];
        EACH(STRIPS, weights[j] = load_weights(type, strip_of(blocks, j)));
        FOR_TILE(rows, STRIPS,
                 sums[i][j] = vec_fma(vec_all(runs[i].terms[k]), weights[j], sums[i][j]));
    }

    FOR_TILE(rows, STRIPS, {
        float *to = &part->sums[i][j * LANES];
        vec_store(to, vec_load(to, LANES) + sums[i][j], LANES);
    });
}

VECTOR_INLINE void multiply_floats(enum block_type type, const struct block_product *product)
{
    const struct float_run *runs = product->terms;
    int64_t turns = DIV_CEIL(product->rows, FLOAT_ROWS);
    int64_t least_rows = product->rows / turns;
    int64_t taller_turns = product->rows % turns;

    for (int64_t k = 0; k < product->depth; k += FLOAT_RUN_TERMS) {
        struct block_product part = {
            .sums = product->sums,
            .blocks = product->blocks + (size_t)k * bytes_per_term(type),
            .depth = MIN(product->depth - k, FLOAT_RUN_TERMS),
        };
        for (int64_t turn = 0; turn < turns; turn++) {
            part.terms = runs;
            part.rows = least_rows + (turn < taller_turns);
            EACH(FLOAT_ROWS, if (part.rows == j + 1) add_float_run(type, &part, j + 1));
            part.sums += part.rows;
            runs += part.rows;
        }
    }
}

VECTOR_FUNCTION void multiply_f32(const struct block_product *product)
{
    multiply_floats(BLOCK_F32, product);
}

VECTOR_FUNCTION void multiply_f16(const struct block_product *product)
{
    multiply_floats(BLOCK_F16, product);
}

VECTOR_FUNCTION void multiply_bf16(const struct block_product *product)
{
    multiply_floats(BLOCK_BF16, product);
}
