/* tiles.cuh: products of tiles without tensor cores, for matmul, conv and attention.
 *
 * A block computes a tile of [height, PRODUCT_TILE] sums, in registers. Its threads form a square.
 * Each has four adjacent columns, and four adjacent rows of every PRODUCT_TILE. The operands pass
 * through shared memory as panels of f32, where a thread reads those four with one access. */
#pragma once

#include "kernels/gpu/programs/block.cuh"

constexpr int panel_depth = 16;
constexpr int tile_side = PRODUCT_TILE / 4;
static_assert(tile_side * tile_side == BLOCK_THREADS);

struct alignas(VECTOR_BYTES) quad : floats<4> {
};

template <int height> using tile_sums = floats<4>[height / tile_side];

DEVICE int tile_y()
{
    return (int)(threadIdx.x / tile_side);
}

DEVICE int tile_x()
{
    return (int)(threadIdx.x % tile_side);
}

/* Where in the tile the thread's sums[i][j] lies. */
DEVICE int tile_row(int i)
{
    return i / 4 * PRODUCT_TILE + tile_y() * 4 + i % 4;
}

DEVICE int tile_column(int j)
{
    return tile_x() * 4 + j;
}

/* A block has the tile at (top, left) of one matrix. */
struct tile_place {
    int64_t matrix, top, left;
};

template <int height> DEVICE tile_place find_tile(const block &block, int64_t rows)
{
    int64_t across = divide_up(block.task.columns, PRODUCT_TILE);
    int64_t down = divide_up(rows, height);
    return {block.number / across / down, block.number / across % down * height,
            block.number % across * PRODUCT_TILE};
}

/* Part of an operand, by depth. The spare quad spreads one row's depths over the banks. */
template <int side> struct panel {
    quad quads[panel_depth][side / 4 + 1];

    DEVICE float &element(int k, int i)
    {
        return quads[k][i / 4][i % 4];
    }
};

/* A panel's terms are summed apart before they join the total, which slows the growth of rounding
 * error with K. */
template <int height>
DEVICE void add_panel_product(tile_sums<height> &sums, const panel<height> &a,
                              const panel<PRODUCT_TILE> &b)
{
    constexpr int rows = height / tile_side;
    tile_sums<height> terms = {};
    UNROLL for (int k = 0; k < panel_depth; k++)
    {
        quad right = b.quads[k][tile_x()];
        UNROLL for (int first = 0; first < rows; first += 4)
        {
            quad left = a.quads[k][tile_row(first) / 4];
            UNROLL for (int n = 0; n < 16; n++) terms[first + n / 4][n % 4] +=
                left[n / 4] * right[n % 4];
        }
    }
    UNROLL for (int n = 0; n < rows * 4; n++) sums[n / 4][n % 4] += terms[n / 4][n % 4];
}

DEVICE bool has_dense_quad(const gpu_view &row, int count)
{
    return count == 4 && row.column_stride == row.element_bytes &&
           ((uintptr_t)row.data & (uintptr_t)(4 * row.element_bytes - 1)) == 0;
}

/* The first `count` elements of a row and then zeros, as they would lie in dense memory. */
OUT_OF_LINE vector fetch_apart(const char *row, int64_t stride, int element_bytes, int count)
{
    auto element = [&](int i) {
        return i < count ? fetch_float(row + i * stride, element_bytes) : 0;
    };
    uint32_t a = element(0), b = element(1), c = element(2), d = element(3);
    return element_bytes == 4 ? vector{{a, b, c, d}} : vector{{a | b << 16, c | d << 16}};
}

DEVICE vector fetch_quad(const gpu_view &row, int count)
{
    if (count == 0)
        return {};
    if (!has_dense_quad(row, count))
        return fetch_apart(row.data, row.column_stride, row.element_bytes, count);
    return quad_format::fetch(row, 0);
}

OUT_OF_LINE void store_quad(gpu_view row, int count, floats<4> values)
{
    if (has_dense_quad(row, count))
        return quad_format::put(row, 0, values);

    UNROLL for (int i = 0; i < 4; i++)
    {
        if (i < count)
            store(at(row, i), values[i]);
    }
}

/* Brings a [rows,depth] matrix to a panel, with zeros past its edges. A thread takes quads along
 * whichever axis is dense. It fetches the next panel's while the block multiplies this one. */
template <int side> struct panel_source {
    static constexpr int count = side * panel_depth / 4 / BLOCK_THREADS;

    panel<side> &target;
    gpu_view matrix;
    int rows;
    int64_t depth;
    bool is_by_columns;
    vector fetched[count];

    DEVICE panel_source(panel<side> &into, const gpu_view &view, int64_t height, int64_t length)
        : target(into), matrix(view), rows(clamp_to(height, side)), depth(length),
          is_by_columns(view.row_stride == view.element_bytes)
    {
    }

    /* Calls `visit` with the number, first row and first depth of each of the thread's quads. */
    template <class Visitor> DEVICE void for_each_quad(Visitor visit)
    {
        constexpr int down = side / 4, across = panel_depth / 4;
        UNROLL for (int number = 0; number < count; number++)
        {
            int n = (int)threadIdx.x % BLOCK_THREADS + number * BLOCK_THREADS;
            visit(number, is_by_columns ? n % down * 4 : n / across,
                  is_by_columns ? n / down : n % across * 4);
        }
    }

    DEVICE void fetch(int64_t first)
    {
        int deep = clamp_to(depth - first, panel_depth);
        for_each_quad([&](int number, int i, int k) {
            gpu_view row = at(matrix, i, first + k);
            int left = i >= rows || k >= deep ? 0 : is_by_columns ? rows - i : deep - k;
            fetched[number] =
                fetch_quad(is_by_columns ? transposed(row) : row, left < 4 ? left : 4);
        });
    }

    DEVICE const panel<side> &deliver(int64_t)
    {
        for_each_quad([&](int number, int i, int k) {
            quad values = {quad_format::unpack(fetched[number], matrix.dtype)};
            if (is_by_columns) {
                target.quads[k][i / 4] = values;
            } else {
                UNROLL for (int j = 0; j < 4; j++) target.element(k + j, i) = values[j];
            }
        });
        return target;
    }
};

/* Adds left @ right^T to the sums. The whole block calls it. */
template <int height, class Left>
DEVICE void multiply_tiles(tile_sums<height> &sums, Left left, panel_source<PRODUCT_TILE> right)
{
    left.fetch(0);
    right.fetch(0);
    NO_UNROLL for (int64_t k = 0; k < right.depth; k += panel_depth)
    {
        const panel<height> &a = left.deliver(k);
        const panel<PRODUCT_TILE> &b = right.deliver(k);
        __syncthreads();

        left.fetch(k + panel_depth);
        right.fetch(k + panel_depth);
        add_panel_product(sums, a, b);
        __syncthreads();
    }
}
