/* variant.h: makes one instruction set's `struct dots`, from the vectors that it defines. */
#pragma once

#include "kernels/cpu/dots/panels.h"
#include "kernels/cpu/dots/scaled.h"
#include "kernels/cpu/drivers.h"

#define BIND_DOTS(driver)                                                                    \
    static enum status prepare_##driver(struct device *device, const struct call *signature, \
                                        void **state, struct error *err)                     \
    {                                                                                        \
        return driver##_prepare(&DOTS_SYMBOL, device, signature, state, err);                \
    }

BIND_DOTS(integer_matmul)
BIND_DOTS(int8_linear)
BIND_DOTS(quantized_linear)

const struct dots DOTS_SYMBOL = {
    .panel_columns = PANEL_COLUMNS,
    .terms = DOT_TERMS,
    .stage_terms = stage_terms,
    .quantize_terms = quantize_terms,
    .multiply_bytes = multiply_bytes,
    .scaled_terms = SCALED_TERMS,
    .input_offset = 128 - DOT_BIAS,
    .has_short_sums = HAS_SHORT_SUMS,
    .largest_size = largest_size,
    .sum_squares = sum_squares,
    .round_terms = round_terms,
    .multiply_scaled = multiply_scaled,
    .kernels =
        {
            {"integer_matmul", "packed_" ISA_NAME, ISA_NEEDS, integer_matmul_accepts,
             prepare_integer_matmul, integer_matmul_release, INTEGER_WEIGHT_AND_ZEROS,
             .run = integer_matmul_run},
            {"quantized_linear", "packed_" ISA_NAME, ISA_NEEDS, NULL, prepare_quantized_linear,
             panels_release, WEIGHT_AND_BIAS, .run = panels_run},
            {"linear", "int8_" ISA_NAME, ISA_NEEDS, int8_linear_accepts, prepare_int8_linear,
             panels_release, WEIGHT_AND_BIAS, .run = panels_run},
        },
};
