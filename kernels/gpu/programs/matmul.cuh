/* matmul.cuh: matrix products for any strides. A position is one matrix of the batch. */
#pragma once

#include "kernels/gpu/ops/matmul.h"
#include "kernels/gpu/programs/tiles.cuh"

using matmul_task = task_with<gpu_matmul_args>;

using matmul_views = gpu_view[4]; /* c, a, b, bias */

OUT_OF_LINE floats<4> activate_quad(function activation, floats<4> x)
{
    return activate(activation, x);
}

DEVICE void store_tile(const matmul_task &task, const tile_place &place, tile_sums<TALL_TILE> &sums)
{
    int64_t n = place.left + tile_column(0);
    int count = clamp_to(task.columns - n, 4);
    gpu_view c = at(operand_at(task, SLOT_OUT, place.matrix), place.top, n);
    gpu_view bias_view = at(task.operands[SLOT_IN2].first, n);
    floats<4> bias =
        quad_format::unpack(fetch_quad(bias_view, is_present(bias_view) ? count : 0), c.dtype);

    UNROLL for (int i = 0; i < TALL_TILE / tile_side; i++)
    {
        if (place.top + tile_row(i) >= task.rows)
            break;
        UNROLL for (int j = 0; j < 4; j++) sums[i][j] += bias[j];
        store_quad(at(c, tile_row(i), 0), count, activate_quad(task.activation, sums[i]));
    }
}

DEVICE void tiled_matmul(const block_of<matmul_task> &block)
{
    const matmul_task &task = block.task;
    tile_place place = find_tile<TALL_TILE>(block, task.rows);
    gpu_view views[2];
    locate(views, task, place.matrix, SLOT_IN0);

    __shared__ panel<TALL_TILE> a;
    __shared__ panel<MATMUL_TILE> b;
    tile_sums<TALL_TILE> sums = {};
    multiply_tiles<TALL_TILE>(
        sums, panel_source<TALL_TILE>(a, at(views[0], place.top, 0), task.rows - place.top),
        {b, transposed(at(views[1], place.left)), task.columns - place.left}, task.depth);
    store_tile(task, place, sums);
}

/* Unit i of a row that repeats one element, or has the format, or is dense f32. */
template <class Format> DEVICE typename Format::values load_factor(const gpu_view &row, int64_t i)
{
    if (row.column_stride == 0)
        return Format::values::all(load_unit<element_format>(row, 0)[0]);

    if constexpr (Format::width == 8) {
        if (row.dtype == DT_F32) {
            floats<4> low = load_unit<vector_format<DT_F32>>(row, 2 * i);
            floats<4> high = load_unit<vector_format<DT_F32>>(row, 2 * i + 1);
            return {{low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]}};
        }
    }
    return load_unit<Format>(row, i);
}

/* At 16 bits a tanh is so quick that a thread would mostly wait for a, were it fetched a row at a
 * time. The thread has every `step`th of so many rows. */
template <class Format, class Values>
DEVICE void store_outer_tanh(gpu_view c, gpu_view a, Values b, Values bias, int rows, int step)
{
    uint32_t column[POINTWISE_MAX_ROWS] = {};
    UNROLL for (int i = 0; i < POINTWISE_MAX_ROWS; i++)
    {
        if (i * step < rows)
            column[i] = fetch_float(a.data, VECTOR_BYTES / Format::width);
        a = at(a, step, 0);
    }

    UNROLL for (int i = 0; i < POINTWISE_MAX_ROWS; i++)
    {
        if (i * step >= rows)
            return;
        Values values;
        UNROLL for (int j = 0; j < Format::width; j++) values[j] =
            rough_tanh(widen(column[i], Format::type_of(a)) * b[j] + bias[j]);
        Format::put(c, 0, values);
        c = at(c, step, 0);
    }
}

/* A team spans a strip of the `columns` units. Each member keeps its unit of b and of the bias, and
 * walks down `parts` rows. */
template <class Format> DEVICE void pointwise_matmul_as(const block_of<matmul_task> &block)
{
    const matmul_task &task = block.task;
    int shift = task.team_shift;
    int teams = BLOCK_THREADS >> shift;
    uint32_t number = (uint32_t)block.number;
    uint32_t across = (uint32_t)((task.columns - 1) >> shift) + 1;
    uint32_t down = (uint32_t)divide_up(task.rows, teams * task.parts);

    int64_t unit = ((int64_t)(number % across) << shift) + (threadIdx.x & ((1U << shift) - 1));
    int64_t top = (int64_t)(number / across % down) * teams * task.parts + (threadIdx.x >> shift);
    if (unit >= task.columns)
        return;

    matmul_views views;
    locate(views, task, number / across / down);
    auto b = load_unit<Format>(views[SLOT_IN1], unit, 1);
    auto bias = load_unit<Format>(views[SLOT_IN2], unit, -0.0F);
    function activation = task.activation;

    gpu_view a = at(views[SLOT_IN0], top, 0), c = at(views[SLOT_OUT], top, 0);
    int rows = clamp_to(task.rows - top, teams * task.parts);
    if (has_tanh_instruction && Format::width == 8 && activation == FN_TANH && a.column_stride == 0)
        return store_outer_tanh<Format>(Format::skip(c, unit), a, b, bias, rows, teams);

    NO_UNROLL for (; rows > 0; rows -= teams)
    {
        auto values = load_factor<Format>(a, unit);
        UNROLL for (int j = 0; j < Format::width; j++) values[j] = values[j] * b[j] + bias[j];
        Format::put(c, unit, activate(activation, values));
        a = at(a, teams, 0);
        c = at(c, teams, 0);
    }
}

/* c[m,n] = activation(a[m,n] * b[n] + bias[n]), in one pass. With a column for a, it is the product
 * for K = 1. Without b, it finishes the sums that a vendor's library made. */
DEVICE void pointwise_matmul(const block_of<matmul_task> &block)
{
    with_format(block.task, [&](auto format) { pointwise_matmul_as<decltype(format)>(block); });
}

DEFINE_PROGRAM(tiled_matmul_program, matmul_task, tiled_matmul, 2)
DEFINE_PROGRAM(pointwise_matmul_program, matmul_task, pointwise_matmul, 4)
