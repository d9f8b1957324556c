/* window.cuh: conv and pool. A position is a pixel of y, where an operand is a row of channels.
 *
 * x's view stays at the start of the pixel's image, and w's at its first tap, until a tap is
 * chosen. */
#pragma once

#include "kernels/gpu/ops/window.h"
#include "kernels/gpu/programs/tiles.cuh"

using conv_task = task_with<gpu_conv_args>;
using pool_task = task_with<gpu_pool_args>;

struct pixel {
    gpu_view views[6];               /* y, x, w, bias, residual, gate */
    int64_t origin[WINDOW_MAX_AXES]; /* of its first tap in x, which may lie in the padding */
};

struct tap {
    int64_t at[WINDOW_MAX_AXES];
};

template <class Task> DEVICE pixel pixel_at(const Task &task, int64_t position)
{
    pixel pixel;
    locate(pixel.views, task, position);
    UNROLL for (int axis = WINDOW_MAX_AXES - 1; axis >= 0; axis--)
    {
        const gpu_window_axis &along = task.window.axes[axis];
        pixel.origin[axis] = position % along.positions * along.stride - along.padding.before;
        position /= along.positions;
    }
    return pixel;
}

/* Taps are numbered in row-major order. */
template <class Task> DEVICE tap tap_at(const Task &task, int64_t number)
{
    tap tap;
    UNROLL for (int axis = WINDOW_MAX_AXES - 1; axis >= 0; axis--)
    {
        tap.at[axis] = number % task.window.axes[axis].taps;
        number /= task.window.axes[axis].taps;
    }
    return tap;
}

enum place {
    INSIDE,
    IN_PADDING,
    PAST_PADDING,
};

/* Gives x at one tap of a pixel, which may be read only if it is INSIDE. */
template <class Task>
DEVICE place find_tap(gpu_view &x, const Task &task, const pixel &pixel, const tap &tap)
{
    x = pixel.views[SLOT_IN0];
    place place = INSIDE;
    UNROLL for (int axis = 0; axis < WINDOW_MAX_AXES; axis++)
    {
        const gpu_window_axis &along = task.window.axes[axis];
        int64_t position = pixel.origin[axis] + tap.at[axis] * along.dilation;
        if (along.spread > 1)
            position = position % along.spread == 0 ? position / along.spread : -1;

        if (position >= along.size + along.padding.after)
            return PAST_PADDING;
        if (position < 0 || position >= along.size)
            place = IN_PADDING;
        else
            x.data += position * along.x_stride;
    }
    return place;
}

DEVICE float load_input(const conv_task &task, const pixel &pixel, const tap &tap, int64_t channel)
{
    gpu_view x;
    if (find_tap(x, task, pixel, tap) != INSIDE)
        return 0;
    return load<float>(at(x, channel)) * load_or(at(pixel.views[SLOT_GATE], channel), 1.0F);
}

DEVICE float load_weight(const conv_task &task, const tap &tap, int64_t channel, int64_t filter)
{
    gpu_view w = task.operands[SLOT_IN1].first;
    UNROLL for (int axis = 0; axis < WINDOW_MAX_AXES; axis++) w.data +=
        tap.at[axis] * task.window.axes[axis].w_stride;
    return load<float>(at(w, channel, filter));
}

DEVICE void store_conv(const conv_task &task, const pixel &pixel, int64_t filter, float sum)
{
    const conv_attrs &attrs = task.conv;
    bool is_inside = attrs.residual_place == RESIDUAL_INSIDE;
    float residual = load_or(at(pixel.views[SLOT_IN3], filter), 0.0F);
    float y = sum + load_or(at(pixel.views[SLOT_IN2], filter), 0.0F) + (is_inside ? residual : 0);

    if (attrs.activation == ACTIVATION_RELU)
        y = apply(FN_RELU, y, y);
    else if (attrs.activation == ACTIVATION_CLAMP)
        y = apply(FN_MIN, apply(FN_MAX, y, (float)attrs.low), (float)attrs.high);
    else if (attrs.activation == ACTIVATION_HARD_SWISH)
        y = apply(FN_HARD_SWISH, y, y);
    else if (attrs.activation == ACTIVATION_LEAKY_RELU)
        y = apply(FN_RELU, y, y) + attrs.slope * apply(FN_MIN, y, 0.0F);
    else if (attrs.activation == ACTIVATION_SIGMOID)
        y = apply(FN_SIGMOID, y, y);
    else if (attrs.activation == ACTIVATION_SILU)
        y *= apply(FN_SIGMOID, y, y);
    store(at(pixel.views[SLOT_OUT], filter), is_inside ? y : y + residual);
}

/* For each group, [positions, taps * depth] @ [taps * depth, columns]. The patches on the left
 * exist only as tiles in shared memory. A thread gathers one column of such a tile, for the pixels
 * that it will store, so it finds those once and one tap for each tile. */
DEVICE void tiled_conv(const block_of<conv_task> &block)
{
    static_assert(panel_depth == tile_side);
    const conv_task &task = block.task;
    tile_place place = find_tile<MATMUL_TILE>(block, task.positions);
    int64_t group = place.matrix;
    int64_t depth = task.window.taps * task.depth;

    /* Past the last pixel, a thread repeats it and stores nothing. */
    pixel pixels[4];
    UNROLL for (int i = 0; i < 4; i++) pixels[i] =
        pixel_at(task, apply(FN_MIN, place.top + tile_row(i), task.positions - 1));

    __shared__ panel<MATMUL_TILE> a, b;
    tile_sums<MATMUL_TILE> sums = {};
    for (int64_t first = 0; first < depth; first += panel_depth) {
        int64_t k = first + tile_x();
        tap tap = tap_at(task, k / task.depth);
        int64_t channel = group * task.depth + k % task.depth;
        UNROLL for (int i = 0; i < 4; i++) a.element(tile_x(), tile_row(i)) =
            k < depth ? load_input(task, pixels[i], tap, channel) : 0;

        k = first + tile_y();
        tap = tap_at(task, k / task.depth);
        UNROLL for (int j = 0; j < 4; j++)
        {
            int64_t column = place.left + tile_column(j);
            bool is_inside = k < depth && column < task.columns;
            b.element(tile_y(), tile_column(j)) =
                is_inside ? load_weight(task, tap, k % task.depth, group * task.columns + column)
                          : 0;
        }

        __syncthreads();
        add_panel_product(sums, a, b);
        __syncthreads();
    }

    UNROLL for (int i = 0; i < 4; i++)
    {
        UNROLL for (int j = 0; j < 4; j++)
        {
            int64_t column = place.left + tile_column(j);
            if (place.top + tile_row(i) < task.positions && column < task.columns)
                store_conv(task, pixels[i], group * task.columns + column, sums[i][j]);
        }
    }
}

/* Each group has one channel, and `columns` filters. A thread computes an element. */
DEVICE void depthwise_conv(const block_of<conv_task> &block)
{
    const conv_task &task = block.task;
    int64_t filters = task.conv.groups * task.columns;

    for_each_element(block.number, task.positions * filters, [&](int64_t element) {
        pixel pixel = pixel_at(task, element / filters);
        int64_t filter = element % filters;

        float sum = 0;
        for (int64_t i = 0; i < task.window.taps; i++) {
            tap tap = tap_at(task, i);
            sum += load_input(task, pixel, tap, filter / task.columns) *
                   load_weight(task, tap, 0, filter);
        }
        store_conv(task, pixel, filter, sum);
    });
}

DEVICE float pool_channel(const pool_task &task, const pixel &pixel, int64_t channel)
{
    const pool_attrs &attrs = task.pool;
    float largest = -INFINITY;
    double sum = 0;
    int64_t count = 0;

    for (int64_t i = 0; i < task.window.taps; i++) {
        gpu_view x;
        place place = find_tap(x, task, pixel, tap_at(task, i));
        count += place == INSIDE || (place == IN_PADDING && attrs.kind == POOL_AVERAGE_PADDED);
        if (place != INSIDE)
            continue;

        float value = load<float>(at(x, channel));
        largest = apply(FN_MAX, largest, value);
        sum += attrs.kind == POOL_LP ? pow(fabs((double)value), (double)attrs.power) : value;
    }

    if (attrs.kind == POOL_MAX)
        return largest;
    return (float)(attrs.kind == POOL_LP ? pow(sum, 1.0 / attrs.power) : sum / (double)count);
}

/* y has `columns` channels. A thread computes an element. */
DEVICE void pool(const block_of<pool_task> &block)
{
    const pool_task &task = block.task;
    for_each_element(block.number, task.positions * task.columns, [&](int64_t element) {
        pixel pixel = pixel_at(task, element / task.columns);
        int64_t channel = element % task.columns;
        store(at(pixel.views[SLOT_OUT], channel), pool_channel(task, pixel, channel));
    });
}

DEFINE_PROGRAM(tiled_conv_program, conv_task, tiled_conv)
DEFINE_PROGRAM(depthwise_conv_program, conv_task, depthwise_conv)
DEFINE_PROGRAM(pool_program, pool_task, pool)
