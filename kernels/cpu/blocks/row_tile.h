/* row_tile.h: what block_linear and block_experts share: some rows times some panels of a matrix.
 *
 * In both drivers, a share's state is the block_multiplier for the matrix's type. */
#pragma once

#include "kernels/cpu/blocks/block_isa.h"
#include "kernels/cpu/stream.h"
#include "kernels/reference/blocks.h"

/* A tile uses so much at the start of the scratch memory. With the weights that pass through, that
 * still fits an L2 cache of 512 KiB. */
#define TILE_SCRATCH_BYTES (320 * KIB)

struct row_tile {
    const uint8_t *matrix;
    const float *bias; /* or NULL */
    int64_t rows;
    const float *x[TILE_MAX_ROWS];
    float *y[TILE_MAX_ROWS];
};

/* Adds the row that a block_product_walk() is at. */
static inline void row_tile_add(struct row_tile *tile, const struct walk *walk)
{
    tile->x[tile->rows] = row_address(&walk->row[BLOCK_VIEW_X], 0);
    tile->y[tile->rows++] = row_address(&walk->row[BLOCK_VIEW_Y], 0);
}

/* Computes the columns of y that the panels [begin, end) give. */
void row_tile_multiply(const struct share *share, const struct row_tile *tile, int64_t begin,
                       int64_t end);

/* What a panel costs to read, and to multiply with one row, and what a claim costs before that. */
struct panel_costs {
    double reading, row, claim;
};
struct panel_costs row_tile_costs(const struct share *share, int64_t rows);

/* Whether the tensor is absent, or has contiguous rows of FP32. */
bool has_float_rows(const struct tensor *tensor);

/* Of a block op's result. */
static inline int64_t result_rows(const struct call *call)
{
    const struct shape *y = &call->out[0].shape;
    return shape_elements(y) / y->dims[y->rank - 1];
}
