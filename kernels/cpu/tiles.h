/* tiles.h: cuts views of one shape into small matrices, for ops that may visit elements in any
 * order.
 *
 * A tile's rows run along the axis on which the first view is finest. If another view is contiguous
 * along some other axis, the tile's columns run along that one, so that it can be transposed in
 * registers. Short rows are stacked, so that a tile is always worth a micro-kernel's call. */
#pragma once

#include "kernels/cpu/block.h"

/* The most in a tile: 4 KiB of floats, so that a few tiles stay in L1 together. */
#define TILE_ELEMENTS 1024

struct tiles {
    int64_t count;

    struct walk walk;      /* its rows are the first rows of matrices */
    struct walk_axis down; /* from row to row of a matrix */
    int64_t height, width; /* of a whole tile */
    int64_t row, column;   /* where the current one lies in its matrix */
};

/* Starts at the first tile. The first view gives the shape, which is not empty. */
void tiles_init(struct tiles *tiles, const struct tensor *views, int count);
void tiles_seek(struct tiles *tiles, int64_t tile);
void tiles_next(struct tiles *tiles);

/* The current tile of one of the views. */
struct block tiles_block(const struct tiles *tiles, int view);
