/* attend.h: attention's two products, with a query in each lane.
 *
 * They are short and their operands are in the cache. So they have a loop of their own, with no
 * prefetch and little to decide for each tile. */
#pragma once

#include "kernels/cpu/micro/tile.h"

/* a is [rows, depth], with one of its strides a constant 1. b is one of the state's matrices. */
VECTOR_INLINE void sum_tile(tile_sums sums, struct tile tile, const float *a, int64_t a_stride,
                            int64_t a_step, const float *b, int64_t depth)
{
    FOR_TILE(tile.rows, tile.vectors, sums[i][j] = vec_all(0));
    a += tile.first_row * a_stride;

    _Pragma("GCC unroll 4") for (; depth > 0; depth--, a += a_step, b += PANEL_COLUMNS)
        multiply_step(sums, tile, a, a_stride, b);
}

VECTOR_INLINE float *tile_vector(float *matrix, struct tile tile, int i, int j)
{
    return matrix + (tile.first_row + i) * PANEL_COLUMNS + j * LANES;
}

VECTOR_INLINE vec_mask is_hidden(float *scores, struct key_block keys, struct tile tile, int i,
                                 int j)
{
    vec bias = keys.bias ? vec_all(keys.bias[tile.first_row + i])
                         : vec_load(tile_vector(scores, tile, i, j), LANES);
    return bias <= keys.hiding_bias;
}

VECTOR_INLINE void score_tile(const struct online_softmax *state, struct key_block keys,
                              struct tile tile)
{
    float *scores = state->scores;
    tile_sums sums;
    sum_tile(sums, tile, keys.data, keys.stride, 1, state->scaled_queries, keys.size);
#ifdef SCALES_SCORES
    FOR_TILE(tile.rows, tile.vectors, sums[i][j] *= keys.scale);
#endif

    if (__builtin_expect(keys.hiding_bias != 0, false))
        FOR_TILE(tile.rows, tile.vectors,
                 sums[i][j] =
                     vec_select(is_hidden(scores, keys, tile, i, j), vec_all(0), sums[i][j]));
    if (keys.bias)
        FOR_TILE(tile.rows, tile.vectors, sums[i][j] += keys.bias[tile.first_row + i]);
    if (keys.adds_to_scores)
        FOR_TILE(tile.rows, tile.vectors,
                 sums[i][j] += vec_load(tile_vector(scores, tile, i, j), LANES));
    FOR_TILE(tile.rows, tile.vectors,
             vec_store(tile_vector(scores, tile, i, j), sums[i][j], LANES));
}

VECTOR_INLINE void value_tile(const struct online_softmax *state, struct key_block values,
                              struct tile tile)
{
    float *totals = state->sums;
    tile_sums sums;
    sum_tile(sums, tile, values.data, 1, values.stride, state->scores, values.count);

    if (state->has_sums)
        FOR_TILE(tile.rows, tile.vectors,
                 sums[i][j] = vec_fma(vec_load(tile_vector(totals, tile, i, j), LANES),
                                      vec_load(state->correction + j * LANES, LANES), sums[i][j]));
    FOR_TILE(tile.rows, tile.vectors,
             vec_store(tile_vector(totals, tile, i, j), sums[i][j], LANES));
}

/* Runs a statement for each `tile` of so many rows, and of the state's queries. */
#define FOR_EACH_TILE(state, row_count, statement)                          \
    do {                                                                    \
        UNROLLED for (int vectors = TILE_VECTORS; vectors > 0; vectors--)   \
        {                                                                   \
            if ((state)->queries == vectors * LANES)                        \
                FOR_TILES(row_count, TILE_ROWS, vectors, false, statement); \
        }                                                                   \
    } while (0)

VECTOR_FUNCTION void score_keys(const struct online_softmax *state, const struct key_block *keys)
{
    const struct key_block block = *keys;
    FOR_EACH_TILE(state, block.count, score_tile(state, block, tile));
}

VECTOR_FUNCTION void add_values(struct online_softmax *state, const struct key_block *values)
{
    const struct key_block block = *values;
    if (block.size > 0)
        FOR_EACH_TILE(state, block.size, value_tile(state, block, tile));
    state->has_sums = true;
}
