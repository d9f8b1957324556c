/* rows.cuh: the programs in which a position is a row.
 *
 * A thread stores only elements that no other thread reads after the team's first fold, so softmax
 * and layer_norm can work in place. */
#pragma once

#include "kernels/gpu/programs/block.cuh"

DEVICE void softmax(const block &block)
{
    team team = find_team(block);
    int64_t length = block.task.columns;
    if (team.position >= block.task.positions)
        return;

    gpu_view views[2];
    locate(views, block.task, team.position);
    auto x = [&](int64_t i) { return load<float>(at(views[SLOT_IN0], i)); };

    float largest = -INFINITY;
    for (int64_t i = team.member; i < length; i += team.size)
        largest = fmaxf(largest, x(i));
    largest = fold_team(FN_MAX, largest, team);

    /* In a row of millions, a thread adds more terms than a float can take within the bound. */
    double sum = 0;
    for (int64_t i = team.member; i < length; i += team.size)
        sum += expf(x(i) - largest);
    float total = fold_team(FN_ADD, (float)sum, team);

    for (int64_t i = team.member; i < length; i += team.size)
        store(at(views[SLOT_OUT], i), expf(x(i) - largest) / total);
}

DEVICE void layer_norm(const block &block)
{
    team team = find_team(block);
    int64_t length = block.task.columns;
    if (team.position >= block.task.positions)
        return;

    gpu_view views[5];
    locate(views, block.task, team.position);
    const gpu_view &scale = views[SLOT_IN1], &bias = views[SLOT_IN2], &residual = views[SLOT_IN3];

    /* Measured from the first element, a mean that dwarfs the spread costs no precision. */
    float origin = load<float>(views[SLOT_IN0]);
    float residual_origin = load_or(residual, 0.0F);
    auto s = [&](int64_t i) {
        return (load<float>(at(views[SLOT_IN0], i)) - origin) +
               (load_or(at(residual, i), 0.0F) - residual_origin);
    };

    float sum = 0;
    for (int64_t i = team.member; i < length; i += team.size)
        sum += s(i);
    float mean = fold_team(FN_ADD, sum, team) / (float)length;

    float squares = 0;
    for (int64_t i = team.member; i < length; i += team.size)
        squares += (s(i) - mean) * (s(i) - mean);
    float variance = fold_team(FN_ADD, squares, team) / (float)length;
    float factor = 1 / sqrtf(variance + (float)block.task.attrs.norm.epsilon);

    for (int64_t i = team.member; i < length; i += team.size) {
        float scaled = (s(i) - mean) * factor * load<float>(at(scale, i));
        store(at(views[SLOT_OUT], i), scaled + load_or(at(bias, i), 0.0F));
    }
}

/* What a fold over no elements gives. */
template <class T> DEVICE T fold_start(function function, const gpu_view &view)
{
    if (function == FN_ADD || function == FN_MUL)
        return function == FN_MUL;

    if constexpr (is_real<T>) {
        return function == FN_MIN ? INFINITY : -INFINITY;
    } else {
        T largest = (T)(UINT64_MAX >> (64 - 8 * view.element_bytes + is_signed<T>));
        return function == FN_MIN ? largest : is_signed<T> ? ~largest : 0;
    }
}

DEVICE gpu_view picked_element(gpu_view view, const gpu_task &task, int64_t number)
{
    for (int axis = task.picked.rank - 1; axis >= 0; axis--) {
        view.data += number % task.picked.dims[axis] * task.picked_strides[axis];
        number /= task.picked.dims[axis];
    }
    return view;
}

/* The row is the `columns` elements that the picked axes span. */
DEVICE void reduce(const block &block)
{
    const gpu_task &task = block.task;
    team team = find_team(block);
    if (team.position >= task.positions)
        return;

    gpu_view views[2];
    locate(views, task, team.position);
    reduction kind = task.attrs.reduce.kind;
    function function = kind == REDUCE_MIN       ? FN_MIN
                        : kind == REDUCE_MAX     ? FN_MAX
                        : kind == REDUCE_PRODUCT ? FN_MUL
                                                 : FN_ADD;

    with_wide_type(views[SLOT_OUT].kind, [&](auto zero) {
        using T = decltype(zero);
        T value = fold_start<T>(function, views[SLOT_OUT]);
        for (int64_t i = team.member; i < task.columns; i += team.size)
            value = apply(function, value, load<T>(picked_element(views[SLOT_IN0], task, i)));
        value = fold_team(function, value, team);

        if (team.member == 0)
            store(views[SLOT_OUT],
                  kind == REDUCE_MEAN ? apply(FN_DIV, value, (T)task.columns) : value);
    });
}

/* One thread to a row: models sum rows of a few hundred positions. */
DEVICE void cumsum(const block &block)
{
    const gpu_task &task = block.task;
    for_each_element(block.number, task.positions, [&](int64_t position) {
        gpu_view views[2];
        locate(views, task, position);

        with_wide_type(views[SLOT_OUT].kind, [&](auto sum) {
            for (int64_t step = 0; step < task.columns; step++) {
                int64_t i = task.attrs.cumsum.reverse ? task.columns - 1 - step : step;
                auto before = sum;
                sum = apply(FN_ADD, sum, load<decltype(sum)>(at(views[SLOT_IN0], i)));
                store(at(views[SLOT_OUT], i), task.attrs.cumsum.exclusive ? before : sum);
            }
        });
    });
}
