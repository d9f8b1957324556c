/* attention.cuh: attention for any type, head size and device, from the products of tiles.cuh.
 *
 * A thread has four queries. Of each it has four adjacent keys, which are one Philox block, and
 * four adjacent columns in every part of the output. The weights pass through shared memory. */
#pragma once

#include "kernels/gpu/programs/scores.cuh"

using square_sums = tile_sums<MATMUL_TILE>;
using square_source = panel_source<MATMUL_TILE>;
constexpr int weight_panels = MATMUL_TILE / panel_depth;

struct attention_memory {
    panel<MATMUL_TILE> left, right, weights[weight_panels];
};

/* A source of panels that are in shared memory already. */
struct resident_source {
    const panel<MATMUL_TILE> *panels;

    DEVICE void fetch(int)
    {
    }

    DEVICE const panel<MATMUL_TILE> &deliver()
    {
        return *panels++;
    }
};

/* Values are up to `parts` tiles wide. */
template <int parts> struct tiled_attention {
    const attention_task &task;
    attention_memory &memory;
    query_tile queries;
    gpu_view inputs[4]; /* q, k, v, bias */
    running_softmax<tile_side> softmaxes[4];
    square_sums sums[parts];

    /* Only the head's address is kept, for want of registers. */
    DEVICE gpu_view input(gpu_slot slot) const
    {
        gpu_view matrix = task.operands[slot].first;
        matrix.data = inputs[slot - SLOT_IN0].data;
        return matrix;
    }

    DEVICE void weigh_keys(int first_key)
    {
        square_sums weights = {};
        multiply_tiles<MATMUL_TILE>(
            weights,
            square_source(memory.left, at(input(SLOT_IN0), queries.top, 0),
                          task.rows - queries.top),
            {memory.right, at(input(SLOT_IN1), first_key, 0), task.columns - first_key},
            (int)task.depth);

        key_share<4, 4, 4> keys = {first_key + tile_column(0)};
        UNROLL for (int i = 0; i < 4; i++)
        {
            int query = queries.top + tile_row(i);
            keys.score(weights[i], task, query, input(SLOT_IN3), input(SLOT_IN0).dtype);
            keys.hide(weights[i], task, query, task.scoring.hidden_score);

            float decay = softmaxes[i].move(weights[i], log2_e);
            softmaxes[i].weigh(weights[i], log2_e, 0);
            UNROLL for (int n = 0; n < parts * 4; n++) sums[n / 4][i][n % 4] *= decay;
            if (task.attention.dropout_p != 0)
                drop_weights(weights[i], kept_keys(task, queries.position, query, keys.first));
        }

        UNROLL for (int j = 0; j < 4; j++)
        {
            int key = tile_column(j);
            memory.weights[key / panel_depth].quads[key % panel_depth][tile_y()] = {
                {{weights[0][j], weights[1][j], weights[2][j], weights[3][j]}}};
        }
    }

    DEVICE void add_values(int first_key)
    {
        int keys = clamp_to(task.columns - first_key, MATMUL_TILE);
        UNROLL for (int part = 0; part < parts; part++)
        {
            int left = part * MATMUL_TILE;
            if (left < task.value_width)
                multiply_tiles<MATMUL_TILE>(sums[part], resident_source{memory.weights},
                                            {memory.right,
                                             transposed(at(input(SLOT_IN2), first_key, left)),
                                             task.value_width - left},
                                            keys);
        }
    }

    DEVICE void store()
    {
        gpu_view out = operand_at(task, SLOT_OUT, queries.position);
        gpu_view lse = find_lse(task, queries);
        UNROLL for (int i = 0; i < 4; i++)
        {
            int query = queries.top + tile_row(i);
            float factor = softmaxes[i].finish(task, lse, query, 1);

            UNROLL for (int part = 0; part < parts; part++)
            {
                int left = part * MATMUL_TILE + tile_column(0);
                UNROLL for (float &sum : sums[part][i].at) sum *= factor;
                if (query < task.rows && left < task.value_width)
                    store_quad(at(out, query, left), clamp_to(task.value_width - left, 4),
                               sums[part][i]);
            }
        }
    }
};

template <int value_width> DEVICE void attention(const block_of<attention_task> &block)
{
    const attention_task &task = block.task;
    __shared__ attention_memory memory;
    tiled_attention<value_width / MATMUL_TILE> head = {
        task, memory, find_queries<MATMUL_TILE>(block), {}, {}, {}};
    locate(head.inputs, task, head.queries.position, SLOT_IN0);

    interval tiles = scored_tiles<MATMUL_TILE>(task, head.queries.top, MATMUL_TILE);
    NO_UNROLL for (int tile = tiles.begin; tile < tiles.end; tile++)
    {
        head.weigh_keys(tile * MATMUL_TILE);
        head.add_values(tile * MATMUL_TILE);
    }

    head.store();
    store_dropout_mask(task, head.queries, MATMUL_TILE);
}

DEFINE_PROGRAM(attention_program, attention_task, attention<MATMUL_TILE>, 2)
DEFINE_PROGRAM(attention_wide_program, attention_task, attention<ATTENTION_MAX_HEAD_SIZE>)
