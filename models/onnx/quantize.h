/* quantize.h: the pieces that ONNX's quantized ops and ONNX Runtime's have in common.
 *
 * A quantized number q stands for (q - zero) * scale. A zero point that is NULL is 0. */
#pragma once

#include "models/onnx/compose.h"

struct quantized {
    struct value *numbers, *scale, *zero;
};

/* As FP32. The scale and the zero point broadcast to the numbers. */
struct value *dequantize(struct graph *graph, struct quantized x);

/* FP32 x as UINT8, with the scale and zero point that span its values and 0. */
struct quantized quantize_dynamically(struct graph *graph, struct value *x);

/* The FP32 product of two matrices. Scales and zero points are one for all, or one for each row of
 * a and each column of b. */
struct value *multiply_quantized(struct graph *graph, struct quantized a, struct quantized b);
