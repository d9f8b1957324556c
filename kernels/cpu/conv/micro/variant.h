/* variant.h: makes one instruction set's `struct conv_isa`, from the vectors that it defines. */
#pragma once

#include "kernels/cpu/conv/kernels.h"
#include "kernels/cpu/conv/micro/lines.h"
#include "kernels/cpu/conv/micro/multiply.h"
#include "kernels/cpu/conv/micro/points.h"
#include "kernels/cpu/drivers.h"

_Static_assert(PANEL_COLUMNS <= MAX_CONV_PANEL_COLUMNS, "a panel must fit the scratch");

BIND_PREPARE(CONV_SYMBOL, depthwise)
BIND_PREPARE(CONV_SYMBOL, direct)
BIND_PREPARE(CONV_SYMBOL, winograd)

static const struct kernel conv_kernels[CONV_KERNEL_COUNT] = {
    {"conv", "depthwise_" ISA_NAME, ISA_NEEDS, depthwise_accepts, prepare_depthwise,
     filters_release, WEIGHT_AND_BIAS, .run = depthwise_run},
    {"conv", "winograd_" ISA_NAME, ISA_NEEDS, winograd_accepts, prepare_winograd, filters_release,
     WEIGHT_AND_BIAS, .run = winograd_run},
    {"conv", "direct_" ISA_NAME, ISA_NEEDS, direct_accepts, prepare_direct, filters_release,
     WEIGHT_AND_BIAS, .run = direct_run},
    {"conv_transpose", "direct_" ISA_NAME, ISA_NEEDS, direct_accepts, prepare_direct,
     filters_release, WEIGHT_AND_BIAS, .run = transposed_run},
};

const struct conv_isa CONV_SYMBOL = {
    .floats = &FLOATS_SYMBOL,
    .panel_vectors = TILE_VECTORS,
    .multiply = multiply,
    .copy = copy,
    .convolve_line = convolve_line,
    .finish = finish,
    .transform_input = transform_input,
    .transform_filters = transform_filters,
    .multiply_points = multiply_points,
    .transform_output = transform_output,
    .kernels = conv_kernels,
};
