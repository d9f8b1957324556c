/* tiles.cuh: products of tiles without tensor cores, for matmul, conv and attention.
 *
 * A block computes a tile of [height, MATMUL_TILE] sums, in registers. Its threads form a square.
 * Each has four adjacent columns, and four adjacent rows of every MATMUL_TILE. The operands pass
 * through shared memory as panels of f32, where a thread reads those four with one access. */
#pragma once

#include "kernels/gpu/programs/block.cuh"

constexpr int panel_depth = 16;
constexpr int tile_side = MATMUL_TILE / 4;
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
    return i / 4 * MATMUL_TILE + tile_y() * 4 + i % 4;
}

DEVICE int tile_column(int j)
{
    return tile_x() * 4 + j;
}

/* A block has the tile at (top, left) of one matrix. */
struct tile_place {
    uint32_t matrix;
    int64_t top, left;
};

template <int height> DEVICE tile_place find_tile(const block &block, int64_t rows)
{
    auto number = (uint32_t)block.number;
    auto across = (uint32_t)divide_up(block.task.columns, MATMUL_TILE);
    auto down = (uint32_t)divide_up(rows, height);
    return {number / across / down, (int64_t)(number / across % down) * height,
            (int64_t)(number % across) * MATMUL_TILE};
}

/* Part of an operand, by depth. The spare quad spreads one row's depths over the banks. */
template <int side> struct panel {
    quad quads[panel_depth][side / 4 + 1];

    DEVICE float &element(int k, int i)
    {
        return quads[k][i >> 2][i & 3];
    }
};

/* A panel's terms are summed apart before they join the total, which slows the growth of rounding
 * error with K. */
template <int height>
DEVICE void add_panel_product(tile_sums<height> &sums, const panel<height> &a,
                              const panel<MATMUL_TILE> &b)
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

/* Brings a [rows,depth] matrix to a panel, one after another, with zeros past its edges. A thread
 * takes quads along whichever axis is dense, all in the same rows. It fetches the next panel's
 * while the block multiplies this one. */
template <int side> struct panel_source {
    static constexpr int count = side * panel_depth / 4 / BLOCK_THREADS;
    static constexpr int spacing = panel_depth / count; /* of the thread's quads, in depth */

    panel<side> &target;
    bool is_by_columns;
    int row, depth; /* of the thread's first quad, in a panel */
    int rows;       /* that exist, from its own on */
    gpu_view next;  /* from the quad that is fetched next on */
    vector fetched[count];

    DEVICE panel_source(panel<side> &into, const gpu_view &matrix, int64_t height)
        : target(into), is_by_columns(matrix.row_stride == matrix.element_bytes)
    {
        constexpr unsigned down = side / 4, across = spacing / 4;
        row = (int)(is_by_columns ? threadIdx.x % down * 4 : threadIdx.x / across);
        depth = (int)(is_by_columns ? threadIdx.x / down : threadIdx.x % across * 4);
        rows = clamp_to(height - row, 4);
        next = at(matrix, row, depth);
    }

    /* The matrix reaches so deep into the panel. */
    DEVICE void fetch(int deep)
    {
        UNROLL for (int i = 0; i < count; i++)
        {
            int left = deep - depth - i * spacing;
            gpu_view along = next;
            along.column_stride = is_by_columns ? next.element_bytes : next.column_stride;
            fetched[i] = fetch_quad(along, rows == 0 || left <= 0 ? 0
                                           : is_by_columns        ? rows
                                                                  : lesser(left, 4));
            next = at(next, spacing);
        }
    }

    DEVICE const panel<side> &deliver()
    {
        UNROLL for (int i = 0; i < count; i++)
        {
            quad values = {quad_format::unpack(fetched[i], next.dtype)};
            int k = depth + i * spacing;
            if (is_by_columns) {
                target.quads[k][(unsigned)row / 4] = values;
            } else {
                UNROLL for (int j = 0; j < 4; j++) target.element(k + j, row) = values[j];
            }
        }
        return target;
    }
};

/* Adds left @ right^T to the sums. The whole block calls it. */
template <int height, class Left, class Depth>
DEVICE void multiply_tiles(tile_sums<height> &sums, Left left, panel_source<MATMUL_TILE> right,
                           Depth depth)
{
    auto fetch = [&] {
        int deep = clamp_to(depth, panel_depth);
        left.fetch(deep);
        right.fetch(deep);
    };

    fetch();
    NO_UNROLL while (depth > 0)
    {
        const panel<height> &a = left.deliver();
        const panel<MATMUL_TILE> &b = right.deliver();
        __syncthreads();

        depth -= panel_depth;
        fetch();
        add_panel_product(sums, a, b);
        __syncthreads();
    }
}
