/* quantized.h: what the ops of quantized models compute, in the notation of ops.h. */
#pragma once

#include "kernels/kernel.h"

/* byte_grid(x) -> grid [2] finds the scale and the zero point with which UINT8 spans x and 0. Both
 * operands are FP32, and so is each step:
 *
 *     scale = (high - low) / 255, or 1 if x is all zeros
 *     zero = clamp(round(-low / scale), 0, 255)
 *
 * If x holds a NaN or an infinity, the scale is NaN and the zero point 0. */
enum grid_number {
    GRID_SCALE,
    GRID_ZERO,
    GRID_NUMBERS,
};

void byte_grid_store(const struct tensor *grid, float low, float high);

/* quantized_linear(x [..,K], w [K,N], columns [2 to 5,N], grid [2]) -> y [..,N] quantizes x and
 * multiplies it with bytes. It has product_attrs. w is INT8 or UINT8, and the rest are FP32. `grid`
 * holds x's scale and its zero point. Each zero point is one that its bytes can hold.
 *
 *     q = clamp(round(x / x_scale) + x_zero, 0, 255), with an f32 quotient
 *     p = (q - x_zero) @ (w - w_zero) * (x_scale * w_scale)
 *     p = clamp(round(p / step), lowest, lowest + 255) * step, all in f32, if there are steps
 *     y = activation(p + bias)
 *
 * w and `columns` are constants. The latter has the rows below, in that order, but may lack the
 * pair for steps, and the bias. The product wraps, as integer_matmul's does. */
#define QUANTIZED_MAX_DEPTH 16384

enum quantized_column {
    COLUMN_ZERO,
    COLUMN_SCALE,
    COLUMN_STEP,
    COLUMN_LOWEST, /* an integer of at most 16 bits */
    COLUMN_BIAS,
};

static inline bool columns_have_steps(int64_t rows)
{
    return rows > COLUMN_LOWEST;
}

static inline bool columns_have_bias(int64_t rows)
{
    return rows % 2 == 1;
}

/* A number of column n in quantized_linear's `columns`. One that is absent is 0. */
double quantized_column(const struct tensor *columns, enum quantized_column which, int64_t n);
