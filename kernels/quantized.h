/* quantized.h: what the ops of quantized models compute, in the notation of ops.h. */
#pragma once

#include "kernels/kernel.h"

/* quantized_linear(x [..,K], w [K,N], columns [2 or 3,N], grid [2]) -> y [..,N] quantizes x and
 * multiplies it with bytes. It has product_attrs. w is INT8 or UINT8, and the rest are FP32. w and
 * `columns` are constants, and the latter's rows are w's zero points, its scales, and any bias.
 * `grid` holds x's scale and its zero point. Each zero point is one that its bytes can hold.
 *
 *     q = clamp(round(x / x_scale) + x_zero, 0, 255), with an f32 quotient
 *     y = activation((q - x_zero) @ (w - w_zero) * (x_scale * w_scale) + bias)
 *
 * The product wraps, as integer_matmul's does. K is 1 to QUANTIZED_MAX_DEPTH. */
#define QUANTIZED_MAX_DEPTH 16384

enum quantized_column {
    COLUMN_ZERO,
    COLUMN_SCALE,
    COLUMN_BIAS,
};

/* A number of column n in quantized_linear's `columns`. A bias that is absent is 0. */
double quantized_column(const struct tensor *columns, enum quantized_column which, int64_t n);
