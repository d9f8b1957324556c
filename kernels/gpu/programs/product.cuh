/* product.cuh: matrix products for any strides. A position is one matrix of the batch. */
#pragma once

#include "kernels/gpu/programs/block.cuh"

constexpr int product_depth = 16; /* of a tile */
constexpr int product_side = 16;  /* a block's threads form a square */
constexpr int product_share = PRODUCT_TILE / product_side;
static_assert(product_side * product_side == BLOCK_THREADS);

using product_views = gpu_view[4]; /* c, a, b, bias */
using product_sums = float[product_share][product_share];
using left_tile = float[PRODUCT_TILE][product_depth + 1];
using right_tile = float[product_depth][PRODUCT_TILE + 1];

DEVICE void store_product(const gpu_task &task, const product_views &views, int64_t m, int64_t n,
                          float sum)
{
    float biased = sum + load_or(at(views[SLOT_IN2], n), 0.0F);
    store(at(views[SLOT_OUT], m, n), activate(task.attrs.product.activation, biased));
}

/* A block has the tile at (top, left) of one matrix. Its thread (y, x) has the rows y,
 * y + product_side, ... of that tile, and the columns likewise. */
struct product_place {
    int64_t matrix, top, left;
    int y, x;

    DEVICE int64_t row(int i) const
    {
        return top + y + i * product_side;
    }

    DEVICE int64_t column(int j) const
    {
        return left + x + j * product_side;
    }
};

DEVICE product_place find_product_place(const block &block, int64_t rows)
{
    int64_t across = divide_up(block.task.columns, PRODUCT_TILE);
    int64_t down = divide_up(rows, PRODUCT_TILE);
    return {block.number / across / down, block.number / across % down * PRODUCT_TILE,
            block.number % across * PRODUCT_TILE, (int)threadIdx.x / product_side,
            (int)threadIdx.x % product_side};
}

/* A tile's terms are summed apart before they join the total, which slows the growth of rounding
 * error with K. */
DEVICE void add_tile_product(product_sums &sums, const left_tile &a, const right_tile &b, int y,
                             int x)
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

/* The whole block calls `fill` to load the two tiles from depth k on, with zeros past any edge. */
template <class Loader>
DEVICE void multiply_tiles(product_sums &sums, const product_place &place, int64_t depth,
                           Loader fill)
{
    __shared__ left_tile a;
    __shared__ right_tile b;
    for (int64_t k = 0; k < depth; k += product_depth) {
        fill(a, b, k);
        __syncthreads();
        add_tile_product(sums, a, b, place.y, place.x);
        __syncthreads();
    }
}

/* Calls `visit` with the indices of those of the thread's sums that lie in the matrix. */
template <class Visitor>
DEVICE void for_each_sum(const product_place &place, int64_t rows, int64_t columns, Visitor visit)
{
    UNROLL for (int i = 0; i < product_share; i++)
    {
        UNROLL for (int j = 0; j < product_share; j++)
        {
            if (place.row(i) < rows && place.column(j) < columns)
                visit(i, j);
        }
    }
}

DEVICE void tiled_product(const block &block)
{
    const gpu_task &task = block.task;
    product_place place = find_product_place(block, task.rows);
    product_views views;
    locate(views, task, place.matrix);

    product_sums sums = {};
    multiply_tiles(sums, place, task.depth, [&](left_tile &a, right_tile &b, int64_t k) {
        load_tile(a, views[SLOT_IN0], task.rows, task.depth, place.top, k);
        load_tile(b, views[SLOT_IN1], task.depth, task.columns, k, place.left);
    });

    for_each_sum(place, task.rows, task.columns, [&](int i, int j) {
        store_product(task, views, place.row(i), place.column(j), sums[i][j]);
    });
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
