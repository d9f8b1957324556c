/* layer_norm.cuh: the sum with a residual, and its norm. A position is a row, which an embedding
 * first looks up.
 *
 * A row of vectors is one chunk, which is read once and stays in registers. A row of single
 * elements may be longer, and is then read for each of the three sweeps. After the team's first
 * fold no thread reads an element that another stores, so it can work in place. */
#pragma once

#include "kernels/gpu/ops/layer_norm.h"
#include "kernels/gpu/programs/elementwise.cuh"

using layer_norm_task = task_with<gpu_layer_norm_args>;
using embedding_task = task_with<gpu_embedding_args>;

template <class Format> struct norm_row {
    using share = ::share<Format, HELD_VECTORS>;

    gpu_view views[5]; /* y, x, scale, bias, residual */
    ::team team;
    int64_t chunks;

    /* Measured from the first element, a mean that dwarfs the spread costs no precision. */
    uint32_t x_origin, residual_origin;
    share held;

    DEVICE dtype type() const
    {
        return Format::type_of(views[SLOT_OUT]);
    }

    DEVICE typename Format::values unpack(typename Format::bits unit) const
    {
        return Format::unpack(unit, type());
    }

    DEVICE void take(int64_t chunk)
    {
        auto xs = share::fetch(views[SLOT_IN0], team, chunk);
        auto residuals = share::fetch(views[SLOT_IN3], team, chunk);
        float x_first = widen(x_origin, type()), residual_first = widen(residual_origin, type());
        UNROLL for (int i = 0; i < HELD_VECTORS; i++)
        {
            auto x = unpack(xs.units[i]), residual = unpack(residuals.units[i]);
            UNROLL for (int j = 0; j < Format::width; j++) held.units[i][j] =
                (x[j] - x_first) + (residual[j] - residual_first);
        }
    }

    /* Calls `visit` with each chunk, while it is held. */
    template <bool is_first, class Visitor> DEVICE void sweep(Visitor visit)
    {
        NO_UNROLL for (int64_t chunk = 0; chunk < chunks; chunk++)
        {
            if (is_first || chunks > 1)
                take(chunk);
            visit(chunk);
        }
    }

    template <bool is_first, class Function> DEVICE float sum_of(Function term)
    {
        float sum = 0;
        sweep<is_first>([&](int64_t chunk) {
            share::for_each(team, chunk, [&](int i, int) {
                UNROLL for (float each : held.units[i].at) sum += term(each);
            });
        });
        return fold_team(sum, team, by_sum{});
    }

    DEVICE void store(int64_t chunk, float mean, float factor)
    {
        /* One after the other: there are no registers for both. */
        auto scales = share::fetch(views[SLOT_IN1], team, chunk);
        UNROLL for (int i = 0; i < HELD_VECTORS; i++)
        {
            auto scale = unpack(scales.units[i]);
            UNROLL for (int j = 0; j < Format::width; j++) held.units[i][j] =
                (held.units[i][j] - mean) * factor * scale[j];
        }

        auto biases = share::fetch(views[SLOT_IN2], team, chunk);
        share::put(views[SLOT_OUT], team, chunk, [&](int i) {
            auto y = unpack(biases.units[i]);
            UNROLL for (int j = 0; j < Format::width; j++) y[j] += held.units[i][j];
            return y;
        });
    }

    DEVICE uint32_t origin_of(const gpu_view &row) const
    {
        return is_present(row) ? fetch_float(row.data, type() == DT_F32 ? 4 : 2) : 0;
    }

    DEVICE void normalize(const gpu_task &task, float epsilon)
    {
        x_origin = origin_of(views[SLOT_IN0]);
        residual_origin = origin_of(views[SLOT_IN3]);

        float per_element = 1 / (float)(task.columns * Format::width);
        float mean = per_element * sum_of<true>([](float s) { return s; });
        float variance =
            per_element * sum_of<false>([&](float s) { return (s - mean) * (s - mean); });
        float factor = rsqrtf(variance + epsilon);
        sweep<false>([&](int64_t chunk) { store(chunk, mean, factor); });
    }

    DEVICE void store_sum()
    {
        x_origin = residual_origin = 0;
        sweep<true>([&](int64_t chunk) {
            share::put(views[SLOT_OUT], team, chunk, [&](int i) { return held.units[i]; });
        });
    }
};

template <class Format> DEVICE norm_row<Format> find_norm_row(const block &block)
{
    const gpu_task &task = block.task;
    norm_row<Format> row;
    row.team = find_team(task, block.number, task.columns);
    row.chunks = Format::width > 1 ? 1 : decltype(row.held)::chunks_in(task);
    locate(row.views, task, row.team.position);
    return row;
}

DEVICE void layer_norm(const block_of<layer_norm_task> &block)
{
    with_format(block.task, [&](auto format) {
        find_norm_row<decltype(format)>(block).normalize(block.task, block.task.epsilon);
    });
}

DEVICE void embedding(const block_of<embedding_task> &block)
{
    const embedding_task &task = block.task;
    with_format(task, [&](auto format) {
        auto row = find_norm_row<decltype(format)>(block);
        gpu_view &picked = row.views[SLOT_IN0];
        gpu_view index = operand_at(task, SLOT_INDICES, row.team.position);
        if (!pick_slice(picked, index, task.picks, task.fault))
            picked.dtype = DT_NONE;

        if (is_present(row.views[SLOT_IN1]))
            row.normalize(task, task.epsilon);
        else
            row.store_sum();
    });
}

DEFINE_PROGRAM(layer_norm_program, layer_norm_task, layer_norm, 3)
DEFINE_PROGRAM(embedding_program, embedding_task, embedding, 3)
