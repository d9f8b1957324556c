/* walk.h: visits several strided views together, a row at a time.
 *
 *     for (walk_along(&walk, views, count, axis); walk.left > 0; walk_next(&walk))
 *         use walk.row[0], walk.row[1], ..., each of walk.length elements
 *
 * The first view gives the shape. An absent view is allowed, and its rows must not be read. */
#pragma once

#include "base/tensor.h"

#define WALK_MAX_VIEWS 5

/* Element i is array[offset + i * stride]. */
struct row {
    void *array;
    enum dtype dtype;
    int64_t offset, stride;
};

struct walk {
    struct row row[WALK_MAX_VIEWS];
    int64_t length;     /* of each row */
    int64_t rows, left; /* in all, and from this one on */

    int view_count, axis_count;
    struct walk_axis {
        int64_t size, index;
        int64_t strides[WALK_MAX_VIEWS];
    } axes[MAX_RANK]; /* those that count rows, outermost first */
};

/* Rows run along `axis`. */
void walk_along(struct walk *walk, const struct tensor *views, int count, int axis);

/* Visits every element, in row-major order, in rows as long as all the views' strides allow. */
void walk_elements(struct walk *walk, const struct tensor *views, int count);

/* After the last row, `left` is 0 and the rows are the first ones again. */
void walk_next(struct walk *walk);

/* Moves to a row, counted from the first. */
void walk_seek(struct walk *walk, int64_t row);

static inline void *row_address(const struct row *row, int64_t i)
{
    return (char *)row->array + (row->offset + i * row->stride) * (int64_t)dtype_size(row->dtype);
}

/* The two common types skip the call, which would cost more than any arithmetic on the value. */
static inline double row_load(const struct row *row, int64_t i)
{
    int64_t index = row->offset + i * row->stride;
    if (row->dtype == DT_F32)
        return ((const float *)row->array)[index];
    if (row->dtype == DT_F64)
        return ((const double *)row->array)[index];
    return element_load_double(row->array, row->dtype, index);
}

/* For the rows of an optional operand. */
static inline double row_load_or_zero(const struct row *row, int64_t i)
{
    return row->dtype == DT_NONE ? 0 : row_load(row, i);
}

static inline void row_store(const struct row *row, int64_t i, double value)
{
    element_store_double(row->array, row->dtype, row->offset + i * row->stride, value);
}

static inline int64_t row_load_int(const struct row *row, int64_t i)
{
    return element_load_int(row->array, row->dtype, row->offset + i * row->stride);
}

static inline void row_store_int(const struct row *row, int64_t i, int64_t value)
{
    element_store_int(row->array, row->dtype, row->offset + i * row->stride, value);
}

/* The row along the view's last axis that starts `offset` elements from its data. */
static inline struct row row_at(const struct tensor *view, int64_t offset)
{
    int64_t stride = view->shape.rank > 0 ? view->strides[view->shape.rank - 1] : 0;
    return (struct row){view->data, view->dtype, offset, stride};
}

/* Moves elements of one type, bit for bit. The rows are identical or do not overlap. */
void row_move(const struct row *to, const struct row *from, int64_t length);
