/* variant.h: makes one instruction set's `struct block_isa`, from the vectors that it defines. */
#pragma once

#include "kernels/cpu/blocks/codes.h"
#include "kernels/cpu/blocks/floats.h"

QUANTIZED_TYPE_LIST(MULTIPLY_CODES)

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

#define MULTIPLIER_ROW(name, format, runs, form) \
    [BLOCK_##name] = {TERMS_FOR(form), multiply_##format},

/* clang-format off */
const struct block_isa BLOCK_SYMBOL = {
    .multipliers = {
        [BLOCK_F32] = {&float_terms, multiply_f32},
        [BLOCK_F16] = {&float_terms, multiply_f16},
        [BLOCK_BF16] = {&float_terms, multiply_bf16},
        QUANTIZED_TYPE_LIST(MULTIPLIER_ROW)
    },
    .kernels = {
        {"block_linear", ISA_NAME, ISA_NEEDS, block_linear_accepts, .run = run_linear},
        {"block_experts", ISA_NAME, ISA_NEEDS, block_experts_accepts, .run = run_experts},
    },
};
/* clang-format on */
