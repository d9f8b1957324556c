/* variant.h: makes one instruction set's `struct int8_isa`, from the vectors that it defines. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/low_precision/panels.h"
#include "kernels/cpu/low_precision/scaled.h"

#define BIND_INT8(driver)                                                                    \
    static enum status prepare_##driver(struct device *device, const struct call *signature, \
                                        void **state, struct error *err)                     \
    {                                                                                        \
        return driver##_prepare(&INT8_SYMBOL, device, signature, state, err);                \
    }

BIND_INT8(integer_matmul)
BIND_INT8(int8_linear)
BIND_INT8(quantized_linear)

static enum status run_byte_grid(const struct launch *launch, struct error *err)
{
    (void)err;
    byte_grid_run(&INT8_SYMBOL, launch);
    return ST_OK;
}

static const struct kernel int8_kernels[] = {
    {"byte_grid", ISA_NAME, ISA_NEEDS, .run = run_byte_grid},
    {"integer_matmul", "packed_" ISA_NAME, ISA_NEEDS, integer_matmul_accepts,
     prepare_integer_matmul, integer_matmul_release, INTEGER_WEIGHT_AND_ZEROS,
     .run = integer_matmul_run},
    {"quantized_linear", "packed_" ISA_NAME, ISA_NEEDS, NULL, prepare_quantized_linear,
     panels_release, WEIGHT_AND_BIAS, .run = panels_run},
    {"linear", "int8_" ISA_NAME, ISA_NEEDS, int8_linear_accepts, prepare_int8_linear,
     panels_release, WEIGHT_AND_BIAS, .run = panels_run},
};

const struct int8_isa INT8_SYMBOL = {
    .panel_columns = PANEL_COLUMNS,
    .terms = DOT_TERMS,
    .stage_terms = stage_terms,
    .find_range = find_range,
    .quantize_terms = quantize_terms,
    .multiply_bytes = multiply_bytes,
    .round_to_steps = round_to_steps,
    .scaled_terms = SCALED_TERMS,
    .input_offset = 128 - DOT_BIAS,
    .has_short_sums = HAS_SHORT_SUMS,
    .measure_row = measure_row,
    .find_outliers = find_outliers,
    .round_terms = round_terms,
    .multiply_scaled = multiply_scaled,
    .kernels = int8_kernels,
    .kernel_count = COUNT_OF(int8_kernels),
};
