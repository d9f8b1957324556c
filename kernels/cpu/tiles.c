#include "kernels/cpu/tiles.h"

#include <stdlib.h>

#include "base/macros.h"

/* A transposed tile is square: two cache lines of floats each way. */
#define TRANSPOSED_WIDTH 32

static void swap_with_previous(struct tensor *view, int axis)
{
    int64_t size = view->shape.dims[axis];
    int64_t stride = view->strides[axis];
    view->shape.dims[axis] = view->shape.dims[axis - 1];
    view->strides[axis] = view->strides[axis - 1];
    view->shape.dims[axis - 1] = size;
    view->strides[axis - 1] = stride;
}

/* Puts the axes of all views in the order that the first has in memory. */
static void sort_axes(struct tensor *views, int count)
{
    const int64_t *strides = views[0].strides;
    for (int sorted = 1; sorted < views[0].shape.rank; sorted++)
        for (int axis = sorted; axis > 0 && llabs(strides[axis - 1]) < llabs(strides[axis]); axis--)
            for (int v = 0; v < count; v++)
                swap_with_previous(&views[v], axis);
}

/* The outer axis on which a view with strided rows is contiguous, or -1. */
static int transposed_axis(const struct walk *walk)
{
    for (int v = 0; v < walk->view_count; v++)
        for (int axis = 0; llabs(walk->row[v].stride) > 1 && axis < walk->axis_count; axis++)
            if (walk->axes[axis].strides[v] == 1)
                return axis;
    return -1;
}

/* Takes an axis out of a walk that has not moved yet. */
static struct walk_axis take_axis(struct walk *walk, int axis)
{
    struct walk_axis taken = walk->axes[axis];
    for (walk->axis_count--; axis < walk->axis_count; axis++)
        walk->axes[axis] = walk->axes[axis + 1];
    walk->left = walk->rows /= taken.size;
    return taken;
}

void tiles_init(struct tiles *tiles, const struct tensor *views, int count)
{
    struct tensor sorted[WALK_MAX_VIEWS] = {views[0]};
    for (int v = 1; v < count; v++)
        sorted[v] = views[v];
    sort_axes(sorted, count);

    struct walk *walk = &tiles->walk;
    walk_elements(walk, sorted, count);
    int transposed = transposed_axis(walk);
    int down = transposed < 0 ? walk->axis_count - 1 : transposed;
    tiles->down = down < 0 ? (struct walk_axis){.size = 1} : take_axis(walk, down);

    int64_t least_height = transposed < 0 ? 1 : MIN(tiles->down.size, TRANSPOSED_WIDTH);
    tiles->width = MIN(walk->length, TILE_ELEMENTS / least_height);
    tiles->height = MIN(tiles->down.size, TILE_ELEMENTS / tiles->width);
    tiles->row = tiles->column = 0;
    tiles->count = walk->rows * DIV_CEIL(tiles->down.size, tiles->height) *
                   DIV_CEIL(walk->length, tiles->width);
}

void tiles_seek(struct tiles *tiles, int64_t tile)
{
    int64_t across = DIV_CEIL(tiles->walk.length, tiles->width);
    int64_t down = DIV_CEIL(tiles->down.size, tiles->height);
    tiles->column = tile % across * tiles->width;
    tiles->row = tile / across % down * tiles->height;
    walk_seek(&tiles->walk, tile / across / down);
}

void tiles_next(struct tiles *tiles)
{
    if ((tiles->column += tiles->width) < tiles->walk.length)
        return;
    tiles->column = 0;
    if ((tiles->row += tiles->height) < tiles->down.size)
        return;
    tiles->row = 0;
    walk_next(&tiles->walk);
}

struct block tiles_block(const struct tiles *tiles, int view)
{
    const struct row *first = &tiles->walk.row[view];
    struct block matrix = {row_address(first, 0),     first->dtype,
                           tiles->down.size,          tiles->walk.length,
                           tiles->down.strides[view], first->stride};
    return block_part(matrix, tiles->row, tiles->column, tiles->height, tiles->width);
}
