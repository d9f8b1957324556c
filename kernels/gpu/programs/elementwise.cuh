/* elementwise.cuh: the programs for any type, in which a position is one unit of the output. */
#pragma once

#include "kernels/gpu/ops/elementwise.h"
#include "kernels/gpu/ops/gather.h"
#include "kernels/gpu/programs/block.cuh"

using elementwise_task = task_with<gpu_elementwise_args>;
using gather_task = task_with<gpu_gather_args>;

template <class T> DEVICE T integer_power(T base, const gpu_view &exponent)
{
    uint64_t bits = load<uint64_t>(exponent);
    if (exponent.kind == CLASS_SIGNED && (int64_t)bits < 0) {
        base = apply<T>(FN_DIV, 1, base);
        bits = 0 - bits;
    }

    T power = 1;
    for (; bits != 0; bits >>= 1, base = apply(FN_MUL, base, base))
        if (bits & 1)
            power = apply(FN_MUL, power, base);
    return power;
}

template <class T>
DEVICE void compute_element(function function, const gpu_view &y, const gpu_view &a,
                            const gpu_view &b)
{
    if constexpr (!is_real<T>)
        if (function == FN_POW)
            return store(y, integer_power(load<T>(a), b));
    store(y, apply(function, load<T>(a), load_or<T>(b, 0)));
}

DEVICE void elementwise(const block_of<elementwise_task> &block)
{
    const elementwise_task &task = block.task;
    function function = task.function;

    for_each_element(block.number, task.positions, [&](int64_t position) {
        gpu_view views[4];
        locate(views, task, position);
        const gpu_view &y = views[SLOT_OUT], &a = views[SLOT_IN0], &b = views[SLOT_IN1];

        if (function == FN_WHERE)
            store_bits(y, load_bits(a) ? load_bits(b) : load_bits(views[SLOT_IN2]));
        else if (function == FN_COPY && y.dtype == a.dtype)
            store_bits(y, load_bits(a));
        else
            with_wide_type(y.kind == CLASS_FLOAT || b.kind == CLASS_FLOAT ? CLASS_FLOAT : a.kind,
                           [&](auto zero) { compute_element<decltype(zero)>(function, y, a, b); });
    });
}

DEVICE void range(const block &block)
{
    for_each_element(block.number, block.task.positions, [&](int64_t position) {
        gpu_view views[3];
        locate(views, block.task, position);

        with_wide_type(views[SLOT_OUT].kind, [&](auto zero) {
            using T = decltype(zero);
            T distance = apply(FN_MUL, (T)position, load<T>(views[SLOT_IN1]));
            store(views[SLOT_OUT], apply(FN_ADD, load<T>(views[SLOT_IN0]), distance));
        });
    });
}

/* Of the threads that find a bad index, one reports it. The fault is in the host's memory, where
 * an atomic is slow, so they look first. */
DEVICE void raise_fault(fault *fault, int64_t index, int64_t limit)
{
    if (!fault || *(volatile int32_t *)&fault->raised || atomicExch(&fault->raised, 1))
        return;
    fault->index = index;
    fault->limit = limit;
}

/* Moves `data` to the slice that a row of indices picks. False if one is out of range. */
DEVICE bool pick_slice(gpu_view &data, const gpu_view &indices, const gpu_picks &picks,
                       fault *fault)
{
    for (int axis = 0; axis < picks.shape.rank; axis++) {
        int64_t index = load<int64_t>(at(indices, axis));
        int64_t limit = picks.shape.dims[axis];
        if (index < -limit || index >= limit) {
            raise_fault(fault, index, limit);
            return false;
        }
        data.data += (index < 0 ? index + limit : index) * picks.strides[axis];
    }
    return true;
}

/* All three gathers, and with no picked axes a plain copy. A position is one unit, of any type,
 * where input 1 is a row with an index for each picked axis. */
DEVICE void gather(const block_of<gather_task> &block)
{
    const gather_task &task = block.task;
    int64_t position = block.number * BLOCK_THREADS + threadIdx.x;
    if (position >= task.positions)
        return;

    gpu_view views[3];
    locate(views, task, position);
    gpu_view &y = views[SLOT_OUT], &data = views[SLOT_IN0];
    bool exists = pick_slice(data, views[SLOT_IN1], task.picks, task.fault);

    if (!task.has_vectors)
        store_bits(y, exists ? load_bits(data) : 0);
    else if (exists)
        vector_at(y.data) = vector_at(data.data);
    else
        vector_at(y.data) = {};
}

DEFINE_PROGRAM(elementwise_program, elementwise_task, elementwise)
DEFINE_PROGRAM(range_program, gpu_task, range)
DEFINE_PROGRAM(gather_program, gather_task, gather, 6)
