/* cells.h: the micro-kernels of recurrent layers. kernels/cpu/cells.h says what they compute. */
#pragma once

#include "kernels/cpu/cells.h"
#include "kernels/cpu/micro/functions.h"
#include "kernels/cpu/micro/tile.h"

/* Products */

VECTOR_INLINE void multiply_strip_tile(const struct strip_product *p, struct tile tile,
                                       int64_t first_strip)
{
    vec sums[TILE_ROWS][GROUP];
    FOR_TILE(tile.rows, tile.vectors, sums[i][j] = vec_all(0));

    const float *h = p->h + tile.first_row * p->h_stride;
    const float *weights = p->weights + first_strip * p->strip_stride;
    for (int64_t k = 0; k < p->depth; k++, weights += LANES)
        FOR_TILE(tile.rows, tile.vectors,
                 sums[i][j] = vec_fma(vec_all(h[i * p->h_stride + k]),
                                      vec_load(weights + j * p->strip_stride, LANES), sums[i][j]));

    int64_t stride = p->strips * LANES;
    float *to = p->sums + tile.first_row * stride + first_strip * LANES;
    FOR_TILE(tile.rows, tile.vectors, vec_store(to + i * stride + j * LANES, sums[i][j], LANES));
}

/* The strips are shared evenly among the tiles, as the rows are. */
VECTOR_INLINE void multiply_strips_in(const struct strip_product *p, int most_rows, int most_strips)
{
    int64_t first = 0;
    for (int64_t left = DIV_CEIL(p->strips, most_strips); left > 0; left--) {
        int64_t count = (uint32_t)(p->strips - first) / (uint32_t)left;
        UNROLLED
        for (int strips = most_strips; strips > 0; strips--)
            if (strips == count)
                FOR_TILES(p->rows, most_rows, strips, true, multiply_strip_tile(p, tile, first));
        first += count;
    }
}

/* A few rows take twice the strips, or they would have too few sums to hide the FMA's latency. */
VECTOR_FUNCTION void multiply_strips(const struct strip_product *p)
{
    if (p->rows <= TILE_ROWS / 2)
        multiply_strips_in(p, TILE_ROWS / 2, GROUP);
    else
        multiply_strips_in(p, TILE_ROWS, TILE_VECTORS);
}

/* Gates */

/* The functions that hardly any model has are the reference's. */
__attribute__((noinline, cold)) VECTOR_FUNCTION void
apply_to_lanes(const struct gate_function *function, float lanes[LANES])
{
    for (int i = 0; i < LANES; i++)
        lanes[i] = (float)gate_function_apply(function, lanes[i]);
}

VECTOR_INLINE vec vec_gate_function(const struct gate_function *function, vec x)
{
    if (function->kind == GATE_SIGMOID)
        return vec_sigmoid(x);
    if (function->kind == GATE_TANH)
        return vec_tanh(x);
    if (function->kind == GATE_RELU)
        return vec_max(vec_all(0), x);
    if (function->kind == GATE_HARD_SIGMOID)
        return vec_clamp(function->alpha * x + function->beta, 0, 1);

    float lanes[LANES];
    vec_store(lanes, x, LANES);
    apply_to_lanes(function, lanes);
    return vec_load(lanes, LANES);
}

/* The units from `at` on: a vector of them, or the `count` that are left. */
struct unit_block {
    const struct cell_update *cell;
    int64_t at, count;
    const float *sums;
};

VECTOR_INLINE vec block_load(struct unit_block block, const float *row, int gate)
{
    return vec_load(row + gate * block.cell->size + block.at, block.count);
}

VECTOR_INLINE void block_store(struct unit_block block, float *row, vec value)
{
    vec_store(row + block.at, value, block.count);
}

VECTOR_INLINE vec block_sum(struct unit_block block, int strip)
{
    return vec_load(block.sums + strip * LANES, LANES);
}

/* A gate's value, given what the state adds to it. */
VECTOR_INLINE vec open_gate(struct unit_block block, int function, int gate, vec from_state)
{
    const struct cell_update *cell = block.cell;
    vec x = block_load(block, cell->gates, gate) + from_state;
    return vec_gate_function(&cell->functions[function],
                             vec_clamp(x, -cell->attrs->clip, cell->attrs->clip));
}

VECTOR_INLINE vec peeping_gate(struct unit_block block, int gate, vec c)
{
    vec sum = block_sum(block, gate);
    if (block.cell->constants)
        sum = vec_fma(block_load(block, block.cell->constants, gate), c, sum);
    return open_gate(block, 0, gate, sum);
}

VECTOR_INLINE vec next_of_lstm(struct unit_block block)
{
    const struct cell_update *cell = block.cell;
    vec c = block_load(block, cell->c, 0);
    vec input = peeping_gate(block, LSTM_INPUT, c);
    vec forget = cell->attrs->couples_gates ? 1 - input : peeping_gate(block, LSTM_FORGET, c);
    c = vec_fma(input, open_gate(block, 1, LSTM_CANDIDATE, block_sum(block, LSTM_CANDIDATE)),
                forget * c);

    block_store(block, cell->c, c);
    return peeping_gate(block, LSTM_OUTPUT, c) * vec_gate_function(&cell->functions[2], c);
}

VECTOR_INLINE vec blend_gru(struct unit_block block, vec update, vec from_state)
{
    return vec_fma(1 - update, open_gate(block, 1, GRU_CANDIDATE, from_state),
                   update * block_load(block, block.cell->h, 0));
}

/* `phase` is a constant, so that one case remains. */
VECTOR_INLINE vec next_state(enum cell_phase phase, struct unit_block block)
{
    const struct cell_update *cell = block.cell;
    if (phase == PHASE_RNN)
        return open_gate(block, 0, 0, block_sum(block, 0));
    if (phase == PHASE_LSTM)
        return next_of_lstm(block);
    if (phase == PHASE_GRU_CANDIDATE)
        return blend_gru(block, block_load(block, cell->c, 0), block_sum(block, 0));

    vec update = open_gate(block, 0, GRU_UPDATE, block_sum(block, GRU_UPDATE));
    vec reset = open_gate(block, 0, GRU_RESET, block_sum(block, GRU_RESET));
    if (phase == PHASE_GRU_GATES) {
        block_store(block, cell->c, update);
        return reset * block_load(block, cell->h, 0);
    }

    vec bias = cell->constants ? block_load(block, cell->constants, 0) : vec_all(0);
    return blend_gru(block, update, reset * (block_sum(block, GRU_CANDIDATE) + bias));
}

VECTOR_INLINE void update_cells_in(enum cell_phase phase, const struct cell_update *cell)
{
    struct unit_block block = {cell, 0, cell->units, cell->sums};
    for (; block.count > 0; block.at += LANES, block.count -= LANES) {
        vec h = next_state(phase, block);
        block_store(block, cell->next_h, h);
        if (phase != PHASE_GRU_GATES)
            block_store(block, cell->y, h);
        block.sums += phase_gates[phase].count * LANES;
    }
}

VECTOR_FUNCTION void update_cells(const struct cell_update *update)
{
    const struct cell_update cell = *update;
    UNROLLED
    for (size_t phase = 0; phase < COUNT_OF(phase_gates); phase++)
        if (cell.phase == phase)
            update_cells_in((enum cell_phase)phase, &cell);
}
