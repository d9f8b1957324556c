/* product.cuh: matrix products for any strides. A position is one matrix of the batch. */
#pragma once

#include "kernels/gpu/programs/block.cuh"

constexpr int product_depth = 16; /* of a tile */
constexpr int product_side = 16;  /* a block's threads form a square */
constexpr int product_share = PRODUCT_TILE / product_side;
static_assert(product_side * product_side == BLOCK_THREADS);

using product_views = gpu_view[4]; /* c, a, b, bias */
using product_sums = float[product_share][product_share];

DEVICE void store_product(const gpu_task &task, const product_views &views, int64_t m, int64_t n,
                          float sum)
{
    float biased = sum + load_or(at(views[SLOT_IN2], n), 0.0F);
    store(at(views[SLOT_OUT], m, n), activate(task.attrs.product.activation, biased));
}

/* Thread (y, x) has the rows y, y + product_side, ... and the columns likewise. A tile's terms are
 * summed apart before they join the total, which slows the growth of rounding error with K. */
DEVICE void add_tile_product(product_sums &sums, const float (&a)[PRODUCT_TILE][product_depth + 1],
                             const float (&b)[product_depth][PRODUCT_TILE + 1], int y, int x)
{
    UNROLL for (int i = 0; i < product_share; i++)
    {
        UNROLL for (int j = 0; j < product_share; j++)
        {
            float sum = 0;
            UNROLL for (int k = 0; k < product_depth; k++) sum +=
                a[y + i * product_side][k] * b[k][x + j * product_side];
            sums[i][j] += sum;
        }
    }
}

DEVICE void tiled_product(const block &block)
{
    const gpu_task &task = block.task;
    int64_t across = divide_up(task.columns, PRODUCT_TILE);
    int64_t down = divide_up(task.rows, PRODUCT_TILE);
    int64_t left = block.number % across * PRODUCT_TILE;
    int64_t top = block.number / across % down * PRODUCT_TILE;
    int y = (int)threadIdx.x / product_side;
    int x = (int)threadIdx.x % product_side;

    product_views views;
    locate(views, task, block.number / across / down);

    __shared__ float a[PRODUCT_TILE][product_depth + 1];
    __shared__ float b[product_depth][PRODUCT_TILE + 1];
    product_sums sums = {};
    for (int64_t k = 0; k < task.depth; k += product_depth) {
        load_tile(a, views[SLOT_IN0], task.rows, task.depth, top, k);
        load_tile(b, views[SLOT_IN1], task.depth, task.columns, k, left);
        __syncthreads();
        add_tile_product(sums, a, b, y, x);
        __syncthreads();
    }

    UNROLL for (int i = 0; i < product_share; i++)
    {
        UNROLL for (int j = 0; j < product_share; j++)
        {
            int64_t m = top + y + i * product_side;
            int64_t n = left + x + j * product_side;
            if (m < task.rows && n < task.columns)
                store_product(task, views, m, n, sums[i][j]);
        }
    }
}

/* c[m,n] = activation(a[m,n] * b[m,n] + bias[n]), in one pass. With a column for a and a row for b,
 * it is the product for K = 1. Without b, it finishes the sums that a vendor's library made. */
DEVICE void pointwise_product(const block &block)
{
    const gpu_task &task = block.task;
    int64_t elements = task.rows * task.columns;
    int64_t blocks = divide_up(elements, BLOCK_ELEMENTS);

    product_views views;
    locate(views, task, block.number / blocks);

    for_each_element(block.number % blocks, elements, [&](int64_t element) {
        int64_t m = element / task.columns;
        int64_t n = element - m * task.columns;
        float a = load<float>(at(views[SLOT_IN0], m, n));
        store_product(task, views, m, n, a * load_or(at(views[SLOT_IN1], m, n), 1.0F));
    });
}
