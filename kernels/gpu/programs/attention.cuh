/* attention.cuh: attention for any type, head size and device, from the products of tiles.cuh.
 *
 * A thread has four queries. Of each it has four adjacent keys, which are one Philox block, and
 * four adjacent columns in every part of the output. The weights pass through shared memory. */
#pragma once

#include "kernels/gpu/programs/scores.cuh"

using square_sums = tile_sums<PRODUCT_TILE>;
using square_source = panel_source<PRODUCT_TILE>;
constexpr int weight_panels = PRODUCT_TILE / panel_depth;

struct attention_memory {
    panel<PRODUCT_TILE> left, right, weights[weight_panels];
};

/* A source of panels that are in shared memory already. */
struct resident_source {
    const panel<PRODUCT_TILE> *panels;

    DEVICE void fetch(int64_t)
    {
    }

    DEVICE const panel<PRODUCT_TILE> &deliver(int64_t k)
    {
        return panels[k / panel_depth];
    }
};

/* Values are up to `parts` tiles wide. */
template <int parts> struct tiled_attention {
    const gpu_task &task;
    attention_memory &memory;
    query_tile queries;
    gpu_view inputs[4]; /* q, k, v, bias */
    running_softmax<tile_side> softmaxes[4];
    square_sums sums[parts];

    DEVICE void weigh_keys(int64_t first_key)
    {
        square_sums weights = {};
        multiply_tiles<PRODUCT_TILE>(
            weights,
            square_source(memory.left, at(inputs[0], queries.top, 0), task.rows - queries.top,
                          task.depth),
            {memory.right, at(inputs[1], first_key, 0), task.columns - first_key, task.depth});

        UNROLL for (int i = 0; i < 4; i++)
        {
            int64_t query = queries.top + tile_row(i);
            scorer(task, inputs[3], query, first_key + tile_column(0), 4)
                .score(weights[i], (float)task.attrs.attention.scale, inputs[0].dtype,
                       [](int j) { return j; });

            float decay = softmaxes[i].weigh(weights[i], 1);
            UNROLL for (int n = 0; n < parts * 4; n++) sums[n / 4][i][n % 4] *= decay;
            if (task.attrs.attention.dropout_p != 0)
                drop_weights(weights[i],
                             kept_keys(task, queries.position, query, first_key + tile_column(0)));
        }

        UNROLL for (int j = 0; j < 4; j++)
        {
            int key = tile_column(j);
            memory.weights[key / panel_depth].quads[key % panel_depth][tile_y()] = {
                {{weights[0][j], weights[1][j], weights[2][j], weights[3][j]}}};
        }
    }

    DEVICE void add_values(int64_t first_key)
    {
        int keys = clamp_to(task.columns - first_key, PRODUCT_TILE);
        UNROLL for (int part = 0; part < parts; part++)
        {
            int left = part * PRODUCT_TILE;
            if (left < task.value_width)
                multiply_tiles<PRODUCT_TILE>(sums[part], resident_source{memory.weights},
                                             {memory.right,
                                              transposed(at(inputs[2], first_key, left)),
                                              task.value_width - left, keys});
        }
    }

    DEVICE void store()
    {
        gpu_view out = operand_at(task, SLOT_OUT, queries.position);
        UNROLL for (int i = 0; i < 4; i++)
        {
            int64_t query = queries.top + tile_row(i);
            float factor = softmaxes[i].finish(task, queries.position, query, 1);

            UNROLL for (int part = 0; part < parts; part++)
            {
                int left = part * PRODUCT_TILE + tile_column(0);
                UNROLL for (float &sum : sums[part][i].at) sum *= factor;
                if (query < task.rows && left < task.value_width)
                    store_quad(at(out, query, left), clamp_to(task.value_width - left, 4),
                               sums[part][i]);
            }
        }
    }
};

template <int value_width> DEVICE void attention(const block &block)
{
    const gpu_task &task = block.task;
    __shared__ attention_memory memory;
    tiled_attention<value_width / PRODUCT_TILE> head = {
        task, memory, find_queries<PRODUCT_TILE>(block), {}, {}, {}};
    locate(head.inputs, task, head.queries.position, SLOT_IN0);

    tile_range tiles = scored_tiles<PRODUCT_TILE>(task, head.queries.top, PRODUCT_TILE);
    NO_UNROLL for (int64_t tile = tiles.begin; tile < tiles.end; tile++)
    {
        head.weigh_keys(tile * PRODUCT_TILE);
        head.add_values(tile * PRODUCT_TILE);
    }

    head.store();
    store_dropout_mask(task, head.queries, PRODUCT_TILE);
}
