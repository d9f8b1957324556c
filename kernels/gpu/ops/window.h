/* window.h: convolutions and pooling on a GPU. */
#pragma once

#include "kernels/gpu/task.h"

/* A conv has one output, so its fifth input is bound to the slot of a second. */
#define SLOT_GATE SLOT_OUT1

/* One spatial axis of conv or pool. Those that a call lacks have one position and one tap. */
struct gpu_window_axis {
    int64_t size, positions; /* of x, and of y */
    int32_t taps, stride, dilation;
    int32_t spread; /* x's positions count as this far apart, with padding between them */
    struct window_padding padding;
    int64_t x_stride, w_stride;
};

struct gpu_window {
    struct gpu_window_axis axes[WINDOW_MAX_AXES];
    int64_t taps; /* along all axes */
};

/* The task has `depth` channels and `columns` filters in each group. */
struct gpu_conv_args {
    struct gpu_window window;
    struct conv_attrs conv;
};

struct gpu_pool_args {
    struct gpu_window window;
    struct pool_attrs pool;
};

DECLARE_PROGRAM(tiled_conv_program);
DECLARE_PROGRAM(depthwise_conv_program);
DECLARE_PROGRAM(pool_program);

bool accepts_depthwise(const struct call *signature);
bool accepts_pool(const struct call *signature);
enum status run_tiled_conv(const struct launch *launch, struct error *err);
enum status run_conv_transpose(const struct launch *launch, struct error *err);
enum status run_depthwise_conv(const struct launch *launch, struct error *err);
enum status run_pool(const struct launch *launch, struct error *err);
