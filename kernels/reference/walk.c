#include "kernels/reference/walk.h"

#include <string.h>

static struct walk_axis axis_of(const struct tensor *views, int count, int axis)
{
    struct walk_axis result = {.size = views[0].shape.dims[axis]};
    for (int v = 0; v < count; v++)
        result.strides[v] = views[v].strides[axis];
    return result;
}

static bool axes_are_nested(const struct walk_axis *outer, const struct walk_axis *inner)
{
    for (int v = 0; v < WALK_MAX_VIEWS; v++)
        if (outer->strides[v] != inner->strides[v] * inner->size)
            return false;
    return true;
}

/* Lists the axes other than `skipped`, without those of size 1, and merged where they can be. */
static void collect_axes(struct walk *walk, const struct tensor *views, int count, int skipped)
{
    walk->view_count = count;
    walk->axis_count = 0;
    for (int i = 0; i < views[0].shape.rank; i++) {
        struct walk_axis axis = axis_of(views, count, i);
        if (i == skipped || axis.size == 1)
            continue;

        if (walk->axis_count > 0 && axes_are_nested(&walk->axes[walk->axis_count - 1], &axis))
            axis.size *= walk->axes[--walk->axis_count].size;
        walk->axes[walk->axis_count++] = axis;
    }
}

static void start(struct walk *walk, const struct tensor *views, struct walk_axis along)
{
    for (int v = 0; v < WALK_MAX_VIEWS; v++)
        walk->row[v] = v < walk->view_count
                           ? (struct row){views[v].data, views[v].dtype, 0, along.strides[v]}
                           : (struct row){0};

    walk->length = along.size;
    walk->rows = 1;
    for (int i = 0; i < walk->axis_count; i++)
        walk->rows *= walk->axes[i].size;
    walk->left = walk->rows;
}

void walk_along(struct walk *walk, const struct tensor *views, int count, int axis)
{
    collect_axes(walk, views, count, axis);
    start(walk, views, axis_of(views, count, axis));
}

void walk_elements(struct walk *walk, const struct tensor *views, int count)
{
    static const struct walk_axis scalar = {.size = 1, .strides = {1, 1, 1, 1, 1}};

    collect_axes(walk, views, count, -1);
    start(walk, views, walk->axis_count > 0 ? walk->axes[--walk->axis_count] : scalar);
}

static void move_axis(struct walk *walk, struct walk_axis *axis, int64_t index)
{
    for (int v = 0; v < walk->view_count; v++)
        walk->row[v].offset += (index - axis->index) * axis->strides[v];
    axis->index = index;
}

void walk_next(struct walk *walk)
{
    walk->left--;
    for (int i = walk->axis_count - 1; i >= 0; i--) {
        struct walk_axis *axis = &walk->axes[i];
        move_axis(walk, axis, axis->index + 1 < axis->size ? axis->index + 1 : 0);
        if (axis->index > 0)
            return;
    }
}

void walk_seek(struct walk *walk, int64_t row)
{
    walk->left = walk->rows - row;
    for (int i = walk->axis_count - 1; i >= 0; i--) {
        struct walk_axis *axis = &walk->axes[i];
        move_axis(walk, axis, row > 0 ? row % axis->size : 0);
        row = row > 0 ? row / axis->size : 0;
    }
}

void row_move(const struct row *to, const struct row *from, int64_t length)
{
    size_t size_bytes = dtype_size(to->dtype);
    if (to->stride == 1 && from->stride == 1 && length > 0) {
        memmove(row_address(to, 0), row_address(from, 0), (size_t)length * size_bytes);
        return;
    }

    for (int64_t i = 0; i < length; i++) {
        /* With the commonest size as a constant, the move is not a call. */
        if (size_bytes == sizeof(float))
            memmove(row_address(to, i), row_address(from, i), sizeof(float));
        else
            memmove(row_address(to, i), row_address(from, i), size_bytes);
    }
}
