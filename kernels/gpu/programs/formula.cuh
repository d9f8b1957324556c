/* formula.cuh: casts, and the chains that models spend their time in. A position is a row.
 *
 * Interpreting a chain takes more instructions than its bytes take time. These are compiled, and a
 * thread finds its row once, for several units. A long row is shared by `parts` blocks, a chunk
 * each. */
#pragma once

#include "kernels/gpu/ops/elementwise.h"
#include "kernels/gpu/programs/block.cuh"

using formula_task = task_with<gpu_formula_args>;

/* A thread's team, and which chunk of their row its block has. */
struct chunk_place {
    ::team team;
    int64_t chunk;
};

DEVICE chunk_place find_chunk(const block &block)
{
    block_part place = find_part(block);
    return {find_team(block.task, place.whole, block.task.columns), place.part};
}

template <class Format> DEVICE void cast_as(const block &block)
{
    using share = ::share<Format, HELD_VECTORS>;
    chunk_place place = find_chunk(block);
    gpu_view views[2];
    locate(views, block.task, place.team.position);

    auto x = share::fetch(views[SLOT_IN0], place.team, place.chunk);
    share::put(views[SLOT_OUT], place.team, place.chunk,
               [&](int i) { return Format::unpack(x.units[i], views[SLOT_IN0].dtype); });
}

DEVICE void cast(const block &block)
{
    static_assert(quad_format::width == CAST_WIDTH);
    if (block.task.has_vectors)
        cast_as<quad_format>(block);
    else
        cast_as<element_format>(block);
}

/* The quotient is off by a unit or two in its last place, and saves a call. */
DEVICE float times_sigmoid(float x, float of)
{
    return __fdividef(x, 1 + fast_exp2(-of * log2_e));
}

template <gpu_formula formula> DEVICE float evaluate(float a, float b, float c, float d)
{
    switch (formula) {
    case FORMULA_SUM:
        return a + b;
    case FORMULA_PRODUCT:
        return a * b;
    case FORMULA_SILU_GATE:
        return times_sigmoid(a, a) * b;
    case FORMULA_GELU_GATE:
        return apply(FN_GELU, a, a) * b;
    case FORMULA_GELU_TANH_GATE:
        return times_sigmoid(a, gelu_tanh_exponent(a)) * b;
    case FORMULA_TRIPLE_SUM:
        return a + b + c;
    case FORMULA_SCALED_QUOTIENT:
        return a / b * c;
    default:
        return a * b + c * d;
    }
}

template <class Format, int inputs> struct formula_row : chunk_place {
    static constexpr int count = FORMULA_UNITS / inputs;
    using share = ::share<Format, count>;

    gpu_view views[1 + inputs];
    typename share::fetched fetched[inputs];

    DEVICE formula_row(const block &block) : chunk_place(find_chunk(block))
    {
        locate(views, block.task, team.position);

        UNROLL for (int n = 0; n < inputs; n++)
        {
            const gpu_view &row = views[SLOT_IN0 + n];
            if (row.column_stride != 0 || !is_present(row)) {
                fetched[n] = share::fetch(row, team, chunk);
            } else {
                auto repeated = Format::fetch_repeated(row);
                UNROLL for (auto &unit : fetched[n].units) unit = repeated;
            }
        }
    }

    template <gpu_formula formula> DEVICE void store()
    {
        share::put(views[SLOT_OUT], team, chunk, [&](int i) {
            typename Format::values in[CHAIN_MAX_INPUTS] = {};
            UNROLL for (int n = 0; n < inputs; n++) in[n] =
                Format::unpack(fetched[n].units[i], views[SLOT_OUT].dtype);
            UNROLL for (int j = 0; j < Format::width; j++) in[0][j] =
                evaluate<formula>(in[0][j], in[1][j], in[2][j], in[3][j]);
            return in[0];
        });
    }

    template <gpu_formula... listed> DEVICE void store_one_of(gpu_formula formula)
    {
        ((formula == listed ? store<listed>() : void()), ...);
    }
};

DEVICE void formula(const block_of<formula_task> &block)
{
    gpu_formula formula = block.task.formula;
    with_format(block.task, [&](auto format) {
        if (formula < FORMULA_TRIPLE_SUM)
            formula_row<decltype(format), 2>(block)
                .template store_one_of<FORMULA_SUM, FORMULA_PRODUCT, FORMULA_SILU_GATE,
                                       FORMULA_GELU_GATE, FORMULA_GELU_TANH_GATE>(formula);
        else
            formula_row<decltype(format), 4>(block)
                .template store_one_of<FORMULA_TRIPLE_SUM, FORMULA_SCALED_QUOTIENT,
                                       FORMULA_ROTATION>(formula);
    });
}

DEFINE_PROGRAM(cast_program, gpu_task, cast, 6)
DEFINE_PROGRAM(formula_program, formula_task, formula, 4)
