/* quantize.h: the pieces that ONNX's quantized ops and ONNX Runtime's have in common.
 *
 * A quantized number q stands for (q - zero) * scale. A zero point that is NULL is 0. */
#pragma once

#include "models/onnx/import.h"

struct quantized {
    struct value *numbers, *scale, *zero;
};

/* As FP32. The scale and the zero point broadcast to the numbers. */
struct value *dequantize(struct graph *graph, struct quantized x);

/* Rounds, shifts and saturates what has been divided by its scale. */
struct value *to_integers(struct graph *graph, struct value *x, struct value *zero,
                          enum dtype dtype);

/* FP32 x as UINT8, with the scale and zero point that span its values and 0. */
struct quantized quantize_dynamically(struct graph *graph, struct value *x);

/* The FP32 product of two matrices. Scales and zero points are one for all, or one for each row of
 * a and each column of b. */
struct value *multiply_quantized(struct graph *graph, struct quantized a, struct quantized b);

/* Whether the model is placed on no GPU. Only the CPU has kernels for integers. */
bool is_placed_on_host(const struct import *import);

/* The inputs of the QuantizeLinear or DequantizeLinear that made a value. */
struct conversion {
    struct value *from, *scale, *zero;
    int64_t axis;       /* along which several scales lie, or -1 if they are for blocks */
    struct value *grid; /* for quantized_linear, once a product has asked */
};
void note_conversion(struct graph *graph, struct value *result, struct conversion conversion);

/* a @ b as a product of bytes. NULL unless both were dequantized in a way that allows it. */
struct value *multiply_dequantized(struct import *import, struct value *a, struct value *b,
                                   bool is_b_transposed);

void import_matmul_nbits(struct import *import);
