/* variant.h: makes one instruction set's `struct dots`, from the vectors that it defines. */
#pragma once

#include "kernels/cpu/dots/bytes.h"
#include "kernels/cpu/drivers.h"

BIND_PREPARE(DOTS_SYMBOL, integer_matmul)

const struct dots DOTS_SYMBOL = {
    .panel_columns = PANEL_COLUMNS,
    .terms = DOT_TERMS,
    .stage_terms = stage_terms,
    .multiply_bytes = multiply_bytes,
    .kernels = {{"integer_matmul", "packed_" ISA_NAME, ISA_NEEDS, integer_matmul_accepts,
                 prepare_integer_matmul, integer_matmul_release, INTEGER_WEIGHT_AND_ZEROS,
                 integer_matmul_run}},
};
