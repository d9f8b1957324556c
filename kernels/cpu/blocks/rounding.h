/* rounding.h: stages x for quantized weights, as runs of 32 integers with a scale. */
#pragma once

#include "kernels/cpu/blocks/unpack.h"

#define RUN_VECTORS (RUN_TERMS / LANES)

/* Adding this rounds a small float to an integer, which is then in the sum's low bits. */
#define ROUNDER 0x1.8p23F

/* A smaller run counts as this large, so that the inverse of its scale is finite. */
#define LEAST_MAGNITUDE 0x1p-100F

/* The largest term is ±127. */
struct byte_run {
    int8_t terms[RUN_TERMS];
    float scale;
    float sum, half_sums[2]; /* of the terms, for the weights' offsets */
};

struct rounded_run {
    vec shifted[RUN_VECTORS]; /* by ROUNDER */
    float scale, half_sums[2];
};

/* If the run holds a NaN or an infinity, the scale is NaN. */
VECTOR_INLINE void round_run(struct rounded_run *out, const float *x, float largest_term)
{
    vec values[RUN_VECTORS];
    vec magnitudes = vec_all(LEAST_MAGNITUDE);
    EACH(RUN_VECTORS, values[j] = vec_load(x + j * LANES, LANES));
    EACH(RUN_VECTORS, magnitudes = vec_max(vec_abs(values[j]), magnitudes));
    float magnitude = vec_largest(magnitudes);

    vec inverse = vec_all(largest_term / magnitude);
    EACH(RUN_VECTORS, out->shifted[j] = vec_fma(values[j], inverse, vec_all(ROUNDER)));
    EACH(RUN_VECTORS, values[j] = out->shifted[j] - ROUNDER);
    out->half_sums[0] = vec_sum(group_sum(values, RUN_VECTORS / 2));
    out->half_sums[1] = vec_sum(group_sum(values + RUN_VECTORS / 2, RUN_VECTORS / 2));
    out->scale = magnitude / largest_term + 0 * (out->half_sums[0] + out->half_sums[1]);
}

VECTOR_FUNCTION void stage_bytes(void *runs, int64_t rows, const float *x, int64_t depth)
{
    for (struct byte_run *run = runs; depth > 0; depth -= RUN_TERMS, x += RUN_TERMS, run += rows) {
        struct rounded_run rounded;
        round_run(&rounded, x, INT8_MAX);

        uint32_t bits[RUN_TERMS];
        EACH(RUN_VECTORS, memcpy(bits + j * LANES, &rounded.shifted[j], sizeof(vec)));
        for (int i = 0; i < RUN_TERMS; i++)
            run->terms[i] = (int8_t)bits[i];
        run->scale = rounded.scale;
        run->half_sums[0] = rounded.half_sums[0];
        run->half_sums[1] = rounded.half_sums[1];
        run->sum = rounded.half_sums[0] + rounded.half_sums[1];
    }
}

static const struct term_format byte_terms = {RUN_TERMS, sizeof(struct byte_run), 0.4, stage_bytes};
