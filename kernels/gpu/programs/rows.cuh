/* rows.cuh: reduce and cumsum. A position is a row. */
#pragma once

#include "kernels/gpu/ops/reduce.h"
#include "kernels/gpu/programs/block.cuh"

using reduce_task = task_with<gpu_reduce_args>;
using cumsum_task = task_with<gpu_cumsum_args>;

DEVICE function function_of(reduction kind)
{
    return kind == REDUCE_MIN       ? FN_MIN
           : kind == REDUCE_MAX     ? FN_MAX
           : kind == REDUCE_PRODUCT ? FN_MUL
                                    : FN_ADD;
}

template <class T> DEVICE T combine_for(reduction kind, T a, T b)
{
    return kind == REDUCE_MIN       ? apply(FN_MIN, a, b)
           : kind == REDUCE_MAX     ? apply(FN_MAX, a, b)
           : kind == REDUCE_PRODUCT ? apply(FN_MUL, a, b)
                                    : apply(FN_ADD, a, b);
}

/* What a fold over no elements gives. */
template <class T> DEVICE T fold_start(reduction kind, const gpu_view &view)
{
    function function = function_of(kind);
    if (function == FN_ADD || function == FN_MUL)
        return function == FN_MUL;

    if constexpr (is_real<T>) {
        return function == FN_MIN ? INFINITY : -INFINITY;
    } else {
        T largest = (T)(UINT64_MAX >> (64 - 8 * view.element_bytes + is_signed<T>));
        return function == FN_MIN ? largest : is_signed<T> ? ~largest : 0;
    }
}

DEVICE gpu_view picked_element(gpu_view view, const gpu_picks &picks, int64_t number)
{
    for (int axis = picks.shape.rank - 1; axis >= 0; axis--) {
        view.data += number % picks.shape.dims[axis] * picks.strides[axis];
        number /= picks.shape.dims[axis];
    }
    return view;
}

/* The row is the `columns` elements that the picked axes span. */
DEVICE void reduce_elements(const block_of<reduce_task> &block)
{
    const reduce_task &task = block.task;
    team team = find_team(task, block.number, task.columns);
    gpu_view views[2];
    locate(views, task, team.position);
    reduction kind = task.kind;

    with_wide_type(views[SLOT_OUT].kind, [&](auto zero) {
        using T = decltype(zero);
        auto combine = [&](T a, T b) { return combine_for(kind, a, b); };
        T value = fold_start<T>(kind, views[SLOT_OUT]);
        for (int64_t i = team.member; i < team.length; i += team.size)
            value = combine(value, load<T>(picked_element(views[SLOT_IN0], task.picks, i)));
        value = fold_team(value, team, combine);

        if (team.has_row && team.member == 0)
            store(views[SLOT_OUT],
                  kind == REDUCE_MEAN ? apply(FN_DIV, value, (T)task.columns) : value);
    });
}

/* Folds the thread's vectors of a row, which are `stride` bytes apart, element by element. */
template <class Format>
DEVICE typename Format::values fold_vectors(reduction kind, gpu_view x, int64_t stride,
                                            const team &team)
{
    using share = share<Format, HELD_VECTORS>;
    auto result = Format::values::all(fold_start<float>(kind, x));

    NO_UNROLL for (int64_t chunk = 0; chunk * HELD_VECTORS * team.size < team.length; chunk++)
    {
        vector fetched[HELD_VECTORS] = {};
        char *own = x.data + share::start_of(team, chunk) * stride;
        share::for_each(team, chunk,
                        [&](int i, int at) { fetched[i] = vector_at(own + at * stride); });
        share::for_each(team, chunk, [&](int i, int) {
            apply_if_listed<FN_ADD, FN_MIN, FN_MAX>(function_of(kind), result,
                                                    Format::unpack(fetched[i], x.dtype));
        });
    }
    return result;
}

/* One picked axis of `columns` vectors. If it is the dense one, a position is an element of y, as
 * in a norm. Otherwise it is a vector of y, as in pooling over tokens. */
template <class Format> DEVICE void reduce_vectors(const block_of<reduce_task> &block)
{
    const reduce_task &task = block.task;
    team team = find_team(task, block.number, task.columns);
    gpu_view views[2];
    locate(views, task, team.position);

    reduction kind = task.kind;
    auto combine = [&](float a, float b) { return combine_for(kind, a, b); };
    float divisor = kind == REDUCE_MEAN ? (float)task.picks.shape.dims[0] : 1;
    bool stores = team.has_row && team.member == 0;
    auto unit = fold_vectors<Format>(kind, views[SLOT_IN0], task.picks.strides[0], team);

    if (task.columns == task.picks.shape.dims[0]) {
        UNROLL for (float &each : unit.at) each = fold_team(each, team, combine) / divisor;
        if (stores)
            Format::put(views[SLOT_OUT], 0, unit);
        return;
    }

    UNROLL for (int i = 1; i < Format::width; i++) unit[0] = combine(unit[0], unit[i]);
    float result = fold_team(unit[0], team, combine) / divisor;
    if (stores)
        store(views[SLOT_OUT], result);
}

DEVICE void reduce(const block_of<reduce_task> &block)
{
    if (!block.task.has_vectors)
        return reduce_elements(block);
    with_vector_format(block.task, [&](auto format) { reduce_vectors<decltype(format)>(block); });
}

/* One thread to a row: models sum rows of a few hundred positions. */
DEVICE void cumsum(const block_of<cumsum_task> &block)
{
    const cumsum_task &task = block.task;
    for_each_element(block.number, task.positions, [&](int64_t position) {
        gpu_view views[2];
        locate(views, task, position);

        with_wide_type(views[SLOT_OUT].kind, [&](auto sum) {
            for (int64_t step = 0; step < task.columns; step++) {
                int64_t i = task.reverse ? task.columns - 1 - step : step;
                auto before = sum;
                sum = apply(FN_ADD, sum, load<decltype(sum)>(at(views[SLOT_IN0], i)));
                store(at(views[SLOT_OUT], i), task.exclusive ? before : sum);
            }
        });
    });
}

DEFINE_PROGRAM(reduce_program, reduce_task, reduce, 4)
DEFINE_PROGRAM(cumsum_program, cumsum_task, cumsum)
