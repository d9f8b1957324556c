/* elementwise.cuh: the programs in which a position is one element of the output. */
#pragma once

#include "kernels/gpu/programs/block.cuh"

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

DEVICE void elementwise(const block &block)
{
    const gpu_task &task = block.task;
    function function = task.attrs.function;

    for_each_element(block.number, task.positions, [&](int64_t position) {
        gpu_view views[4];
        locate(views, task, position);
        const gpu_view &y = views[SLOT_OUT], &a = views[SLOT_IN0], &b = views[SLOT_IN1];

        if (function == FN_WHERE)
            store_bits(y, load_bits(a) ? load_bits(b) : load_bits(views[SLOT_IN2]));
        else if (function == FN_COPY && y.dtype == a.dtype)
            store_bits(y, load_bits(a));
        else if (is_narrow_float(y) && is_narrow_float(a) && (!is_present(b) || is_narrow_float(b)))
            compute_element<float>(function, y, a, b);
        else
            with_wide_type(y.kind == CLASS_FLOAT || b.kind == CLASS_FLOAT ? CLASS_FLOAT : a.kind,
                           [&](auto zero) { compute_element<decltype(zero)>(function, y, a, b); });
    });
}

DEVICE void run_chain(const chain_attrs &chain, const gpu_view (&views)[1 + CHAIN_MAX_INPUTS])
{
    float registers[CHAIN_REGISTERS];
    UNROLL for (int i = 0; i < CHAIN_MAX_INPUTS; i++) registers[CHAIN_INPUT + i] =
        load_or<float>(views[SLOT_IN0 + i], 0);
    UNROLL for (int i = 0; i < CHAIN_MAX_NUMBERS; i++) registers[CHAIN_NUMBER + i] =
        (float)chain.numbers[i];

    float result = 0;
    for (int i = 0; i < chain.length; i++) {
        auto [code, a, b] = chain.code[i];
        result = registers[CHAIN_RESULT + i] = apply((function)code, registers[a], registers[b]);
    }
    store(views[SLOT_OUT], result);
}

DEVICE void chain(const block &block)
{
    for_each_element(block.number, block.task.positions, [&](int64_t position) {
        gpu_view views[1 + CHAIN_MAX_INPUTS];
        locate(views, block.task, position);
        run_chain(block.task.attrs.chain, views);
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

/* All three gathers. At each position, input 1 is a row with an index for each picked axis. */
DEVICE void gather(const block &block)
{
    const gpu_task &task = block.task;
    for_each_element(block.number, task.positions, [&](int64_t position) {
        gpu_view views[3];
        locate(views, task, position);

        for (int axis = 0; axis < task.picked.rank; axis++) {
            int64_t index = load<int64_t>(at(views[SLOT_IN1], axis));
            int64_t limit = task.picked.dims[axis];
            if (index < -limit || index >= limit) {
                raise_fault(task.fault, index, limit);
                store_bits(views[SLOT_OUT], 0);
                return;
            }
            views[SLOT_IN0].data += (index < 0 ? index + limit : index) * task.picked_strides[axis];
        }
        store_bits(views[SLOT_OUT], load_bits(views[SLOT_IN0]));
    });
}
