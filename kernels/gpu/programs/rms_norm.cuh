/* rms_norm.cuh: a position is a row, which a team shares.
 *
 * A row of one chunk, which in vectors is up to 16 KiB, is read once and stays in registers. A
 * longer one is read twice. A thread stores only what it has read, so it can work in place. */
#pragma once

#include "kernels/gpu/ops/rms_norm.h"
#include "kernels/gpu/programs/block.cuh"

using rms_norm_task = task_with<gpu_rms_norm_args>;

template <class Format> DEVICE void rms_norm_as(const block_of<rms_norm_task> &block)
{
    using share = ::share<Format, HELD_VECTORS>;
    const rms_norm_task &task = block.task;
    team team = find_team(task, block.number, task.columns);
    int64_t chunks = share::chunks_in(task);
    gpu_view views[3]; /* y, x, scale */
    locate(views, task, team.position);
    dtype type = Format::type_of(views[SLOT_OUT]);

    /* Past the row's end a unit holds zeros, which add nothing. */
    typename share::fetched xs = {};
    float squares = 0;
    NO_UNROLL for (int64_t chunk = 0; chunk < chunks; chunk++)
    {
        xs = share::fetch(views[SLOT_IN0], team, chunk);
        UNROLL for (int i = 0; i < share::size; i++)
        {
            auto x = Format::unpack(xs.units[i], type);
            UNROLL for (int j = 0; j < Format::width; j++) squares += x[j] * x[j];
        }
    }

    float mean = fold_team(squares, team, by_sum{}) / (float)(task.columns * Format::width);
    float factor = rsqrtf(mean + task.epsilon);

    NO_UNROLL for (int64_t chunk = 0; chunk < chunks; chunk++)
    {
        if (chunks > 1)
            xs = share::fetch(views[SLOT_IN0], team, chunk);
        auto scales = share::fetch(views[SLOT_IN1], team, chunk);
        share::put(views[SLOT_OUT], team, chunk, [&](int i) {
            auto y = Format::unpack(xs.units[i], type);
            auto scale = Format::unpack(scales.units[i], type);
            UNROLL for (int j = 0; j < Format::width; j++) y[j] = y[j] * factor * scale[j];
            return y;
        });
    }
}

DEVICE void rms_norm(const block_of<rms_norm_task> &block)
{
    with_format(block.task, [&](auto format) { rms_norm_as<decltype(format)>(block); });
}

DEFINE_PROGRAM(rms_norm_program, rms_norm_task, rms_norm, 3)
