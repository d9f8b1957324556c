/* quantized.h: the ops of quantized models. kernels/quantized.h defines them. */
#pragma once

#include "graph/ir/op.h"

/* Whoever adds a quantized_linear has checked its operands. */
extern const struct op op_byte_grid, op_quantized_linear;

/* The op's result, and its two numbers as scalars of FP32 and of UINT8. */
struct byte_grid {
    struct value *both, *scale, *zero;
};
struct byte_grid build_byte_grid(struct graph *graph, struct value *x);
