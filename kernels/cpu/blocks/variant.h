/* variant.h: makes one instruction set's `struct block_isa`, from the vectors that it defines. */
#pragma once

#include "kernels/cpu/blocks/codes.h"
#include "kernels/cpu/blocks/floats.h"

#ifdef WIDENS_SIGNED_CODES
#include "kernels/cpu/blocks/widened.h"
#define MULTIPLY_SIGNED MULTIPLY_WIDENED
#define SIGNED_TERMS wide_terms
#else
#define MULTIPLY_SIGNED MULTIPLY_CODES
#define SIGNED_TERMS byte_terms
#endif

MULTIPLY_CODES(q4_0, 32)
MULTIPLY_CODES(q4_1, 32)
MULTIPLY_CODES(q5_0, 32)
MULTIPLY_CODES(q5_1, 32)
MULTIPLY_CODES(q2_k, 256)
MULTIPLY_CODES(q3_k, 256)
MULTIPLY_CODES(q4_k, 256)
MULTIPLY_CODES(q5_k, 256)
MULTIPLY_CODES(q6_k, 256)
MULTIPLY_SIGNED(q8_0, 32)
MULTIPLY_SIGNED(iq4_nl, 32)
MULTIPLY_SIGNED(mxfp4, 32)
MULTIPLY_SIGNED(iq4_xs, 256)

static enum status run_linear(const struct launch *launch, struct error *err)
{
    (void)err;
    block_linear_run(&BLOCK_SYMBOL, launch);
    return ST_OK;
}

static enum status run_experts(const struct launch *launch, struct error *err)
{
    (void)err;
    block_experts_run(&BLOCK_SYMBOL, launch);
    return ST_OK;
}

const struct block_isa BLOCK_SYMBOL = {
    .multipliers =
        {
            [BLOCK_F32] = {&float_terms, multiply_f32},
            [BLOCK_F16] = {&float_terms, multiply_f16},
            [BLOCK_BF16] = {&float_terms, multiply_bf16},
            [BLOCK_Q4_0] = {&byte_terms, multiply_q4_0},
            [BLOCK_Q4_1] = {&byte_terms, multiply_q4_1},
            [BLOCK_Q5_0] = {&byte_terms, multiply_q5_0},
            [BLOCK_Q5_1] = {&byte_terms, multiply_q5_1},
            [BLOCK_Q2_K] = {&byte_terms, multiply_q2_k},
            [BLOCK_Q3_K] = {&byte_terms, multiply_q3_k},
            [BLOCK_Q4_K] = {&byte_terms, multiply_q4_k},
            [BLOCK_Q5_K] = {&byte_terms, multiply_q5_k},
            [BLOCK_Q6_K] = {&byte_terms, multiply_q6_k},
            [BLOCK_Q8_0] = {&SIGNED_TERMS, multiply_q8_0},
            [BLOCK_IQ4_NL] = {&SIGNED_TERMS, multiply_iq4_nl},
            [BLOCK_MXFP4] = {&SIGNED_TERMS, multiply_mxfp4},
            [BLOCK_IQ4_XS] = {&SIGNED_TERMS, multiply_iq4_xs},
        },
    .kernels =
        {
            {"block_linear", ISA_NAME, ISA_NEEDS, block_linear_accepts, .run = run_linear},
            {"block_experts", ISA_NAME, ISA_NEEDS, block_experts_accepts, .run = run_experts},
        },
};
