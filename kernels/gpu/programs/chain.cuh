/* chain.cuh: the interpreter of chains, and of one function as a chain. A position is a unit.
 *
 * A thread interprets the program once for its whole unit. Registers cannot be indexed, so it keeps
 * the last two results by name, which is enough for most chains. Only
 * the results that are read later than that go to an array, in the thread's local memory. */
#pragma once

#include "kernels/gpu/ops/elementwise.h"
#include "kernels/gpu/programs/block.cuh"

using chain_task = task_with<gpu_chain_args>;

OUT_OF_LINE float apply_rare(function function, float a, float b)
{
    return apply(function, a, b);
}

template <int count>
DEVICE floats<count> apply_to_unit(function function, floats<count> a, floats<count> b)
{
    if (!apply_if_listed<FN_MUL, FN_ADD, FN_SUB, FN_DIV, FN_SIGMOID, FN_GELU, FN_RELU, FN_MIN,
                         FN_MAX>(function, a, b)) {
        UNROLL for (int i = 0; i < count; i++) a[i] = apply_rare(function, a[i], b[i]);
    }
    return a;
}

template <class Format> DEVICE void chain_as(const chain_task &task, int64_t position)
{
    using values = typename Format::values;
    const chain_attrs &chain = task.chain;
    gpu_view views[1 + CHAIN_MAX_INPUTS];
    locate(views, task, position);

    auto fetch = [&](const gpu_view &view) -> typename Format::bits {
        if (view.column_stride != 0)
            return Format::fetch(view, 0);
        return is_present(view) ? Format::fetch_repeated(view) : typename Format::bits{};
    };
    static_assert(CHAIN_MAX_INPUTS == 4);
    auto a = fetch(views[SLOT_IN0]), b = fetch(views[SLOT_IN1]);
    auto c = fetch(views[SLOT_IN2]), d = fetch(views[SLOT_IN3]);

    dtype type = views[SLOT_IN0].dtype;
    values last = {}, before_last = {}, lasting[CHAIN_MAX_LENGTH];
    NO_UNROLL for (int step = 0; step < chain.length; step++)
    {
        auto read = [&](int name) -> values {
            if (name == CHAIN_RESULT + step - 1 && step > 0)
                return last;
            if (name >= CHAIN_RESULT && name == CHAIN_RESULT + step - 2)
                return before_last;
            if (name >= CHAIN_RESULT)
                return lasting[name - CHAIN_RESULT];
            if (name >= CHAIN_NUMBER)
                return values::all((float)chain.numbers[name - CHAIN_NUMBER]);
            if (name == CHAIN_INPUT)
                return Format::unpack(a, type);
            if (name == CHAIN_INPUT + 1)
                return Format::unpack(b, type);
            return name == CHAIN_INPUT + 2 ? Format::unpack(c, type) : Format::unpack(d, type);
        };

        auto [code, left, right] = chain.code[step];
        values result = apply_to_unit((function)code, read(left), read(right));
        before_last = last;
        last = result;
        if (task.lasting_results >> step & 1)
            lasting[step] = result;
    }
    Format::put(views[SLOT_OUT], 0, last);
}

DEVICE void chain(const block_of<chain_task> &block)
{
    int64_t position = block.number * BLOCK_THREADS + threadIdx.x;
    if (position < block.task.positions)
        with_format(block.task,
                    [&](auto format) { chain_as<decltype(format)>(block.task, position); });
}

DEFINE_PROGRAM(chain_program, chain_task, chain, 3)
