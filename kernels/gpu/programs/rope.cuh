/* rope.cuh: a position is one head of one token, which a team shares.
 *
 * A thread reads two units of x and a unit of each angle, which hold whole pairs in either layout,
 * and stores the same two units. So it can work in place. x may be narrower than the angles. */
#pragma once

#include "kernels/gpu/ops/rope.h"
#include "kernels/gpu/programs/block.cuh"

using rope_task = task_with<gpu_rope_args>;

DEVICE void turn_pair(float &a, float &b, float cosine, float sine)
{
    float turned = a * cosine - b * sine;
    b = b * cosine + a * sine;
    a = turned;
}

/* Turns the pairs of unit i of the angles. */
template <class Format, bool is_interleaved>
DEVICE void turn_unit(const gpu_view (&views)[4], int64_t i, int64_t pairs)
{
    constexpr int width = Format::width;
    int64_t places[] = {is_interleaved ? 2 * i : i, is_interleaved ? 2 * i + 1 : i + pairs};
    floats<width> x[] = {load_unit<Format>(views[SLOT_IN0], places[0]),
                         load_unit<Format>(views[SLOT_IN0], places[1])};
    auto cosines = load_unit<Format>(views[SLOT_IN1], i);
    auto sines = load_unit<Format>(views[SLOT_IN2], i);

    UNROLL for (int j = 0; j < width; j++)
    {
        int a = is_interleaved ? 2 * j : j, b = is_interleaved ? a + 1 : a + width;
        turn_pair(x[a / width][a % width], x[b / width][b % width], cosines[j], sines[j]);
    }
    Format::put(views[SLOT_OUT], places[0], x[0]);
    Format::put(views[SLOT_OUT], places[1], x[1]);
}

template <class Format> DEVICE void rope_as(const block_of<rope_task> &block)
{
    const rope_task &task = block.task;
    team team = find_team(task, block.number, task.columns);
    if (!team.has_row)
        return;

    gpu_view views[4]; /* y, x, cosines, sines */
    locate(views, task, team.position);
    NO_UNROLL for (int64_t i = team.member; i < task.pairs; i += team.size)
    {
        if (task.is_interleaved)
            turn_unit<Format, true>(views, i, task.pairs);
        else
            turn_unit<Format, false>(views, i, task.pairs);
    }

    NO_UNROLL for (int64_t i = 2 * task.pairs + team.member; i < team.length; i += team.size)
    {
        Format::put(views[SLOT_OUT], i, load_unit<Format>(views[SLOT_IN0], i));
    }
}

DEVICE void rope(const block_of<rope_task> &block)
{
    static_assert(quad_format::width == ROPE_WIDTH);
    if (block.task.has_vectors)
        rope_as<quad_format>(block);
    else
        rope_as<element_format>(block);
}

DEFINE_PROGRAM(rope_program, rope_task, rope, 4)
