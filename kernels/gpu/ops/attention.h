/* attention.h: attention on a GPU. */
#pragma once

#include "kernels/gpu/task.h"

/* With tensor cores, a block takes 16 queries for each wave, or 32, which halves the reads of
 * shared memory for each product. */
#define MMA_QUERIES 128
#define MMA_TALL_QUERIES 256
#define MMA_MAX_HEAD_SIZE 128

/* Attention counts its queries and keys in 32 bits, with room to add two such numbers. */
#define ATTENTION_MAX_LENGTH (1 << 29)

/* Attention's attributes, as its programs use them. */
struct gpu_scoring {
    int32_t band_begin, band_end; /* query i sees key j if band_begin <= j - i < band_end */
    float scale, hidden_score;    /* the second may be -inf */
    float hiding_bias;            /* NaN if no bias hides a key */
    float kept_factor;            /* 1 / (1 - dropout_p) */
};

struct gpu_attention_args {
    int64_t value_width; /* Dv */
    struct gpu_scoring scoring;
    struct attention_attrs attention;
};

DECLARE_PROGRAM(attention_program); /* for values of up to MATMUL_TILE */
DECLARE_PROGRAM(attention_wide_program);

/* On tensor cores, by the largest head that they take. HIP has none of these. */
DECLARE_PROGRAM(mma_32_program);
DECLARE_PROGRAM(mma_64_program);
DECLARE_PROGRAM(mma_128_program);
DECLARE_PROGRAM(mma_plain_16_program);
DECLARE_PROGRAM(mma_plain_32_program);
DECLARE_PROGRAM(mma_plain_64_program);
DECLARE_PROGRAM(mma_plain_64_tall_program);
DECLARE_PROGRAM(mma_plain_128_program);

bool accepts_mma(const struct call *signature);
enum status run_mma_attention(const struct launch *launch, struct error *err);
enum status run_tiled_attention(const struct launch *launch, struct error *err);
