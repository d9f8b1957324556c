#include "graph/ir/view.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "kernels/kernel.h"

struct dims dims_from_shape(struct dim_table *table, const struct shape *shape)
{
    struct dims dims = {.rank = shape->rank};
    for (int i = 0; i < shape->rank; i++)
        dims.at[i] = dim_constant(table, shape->dims[i]);
    return dims;
}

bool dims_equal(const struct dims *a, const struct dims *b)
{
    return a->rank == b->rank && memcmp(a->at, b->at, (size_t)a->rank * sizeof *a->at) == 0;
}

int dims_segment(const struct dims *dims)
{
    int segment = 0;
    for (int i = 0; i < dims->rank; i++)
        if (dims->at[i]->segment > segment)
            segment = dims->at[i]->segment;
    return segment;
}

bool dims_are_constant(const struct dims *dims)
{
    for (int i = 0; i < dims->rank; i++)
        if (!dim_is_constant(dims->at[i]))
            return false;
    return true;
}

const struct dim *dims_product(struct dim_table *table, const struct dims *dims, int first, int end)
{
    const struct dim *product = &dim_one;
    for (int i = first; i < end; i++)
        product = dim_mul(table, product, dims->at[i]);
    return product;
}

const struct dim *dims_elements(struct dim_table *table, const struct dims *dims)
{
    return dims_product(table, dims, 0, dims->rank);
}

static int64_t value_or_dynamic(const struct dim *dim, const int64_t *values)
{
    return values || dim_is_constant(dim) ? dim_value(dim, values) : DYNAMIC;
}

struct shape dims_evaluate(const struct dims *dims, const int64_t *values)
{
    struct shape shape = {.rank = dims->rank};
    for (int i = 0; i < dims->rank; i++)
        shape.dims[i] = value_or_dynamic(dims->at[i], values);
    return shape;
}

struct shape_text dims_text(const struct dims *dims)
{
    struct shape_text result = {"["};
    size_t used = 1;
    for (int i = 0; i < dims->rank; i++) {
        const struct dim *dim = dims->at[i];
        const char *comma = i > 0 ? "," : "";
        char *end = result.text + used;
        size_t room = sizeof result.text - used;

        if (dim_is_constant(dim))
            used += (size_t)snprintf(end, room, "%s%" PRId64, comma, dim->low);
        else
            used += (size_t)snprintf(end, room, "%s%.20s", comma, dim->name ? dim->name : "?");
    }
    result.text[used] = ']';
    return result;
}

struct view view_dense(struct dim_table *table, const struct dims *shape)
{
    struct view view = {.shape = *shape, .offset = &dim_zero};

    const struct dim *stride = &dim_one;
    for (int i = shape->rank - 1; i >= 0; i--) {
        view.strides[i] = stride;
        stride = dim_mul(table, stride, shape->at[i]);
    }
    return view;
}

bool view_is_dense(struct dim_table *table, const struct view *view)
{
    struct view dense = view_dense(table, &view->shape);
    for (int i = 0; i < view->shape.rank; i++)
        if (view->shape.at[i] != &dim_one && view->strides[i] != dense.strides[i])
            return false;
    return true;
}

bool view_is_constant(const struct view *view)
{
    for (int i = 0; i < view->shape.rank; i++)
        if (!dim_is_constant(view->strides[i]))
            return false;
    return dim_is_constant(view->offset) && dims_are_constant(&view->shape);
}

bool view_equal(const struct view *a, const struct view *b)
{
    return a->offset == b->offset && dims_equal(&a->shape, &b->shape) &&
           memcmp(a->strides, b->strides, (size_t)a->shape.rank * sizeof *a->strides) == 0;
}

struct view view_broadcast(struct dim_table *table, const struct view *view,
                           const struct dims *shape)
{
    struct view result = {.shape = *shape, .offset = view->offset};

    int added = shape->rank - view->shape.rank;
    for (int i = 0; i < shape->rank; i++) {
        if (i < added) {
            result.strides[i] = &dim_zero;
            continue;
        }

        /* An axis that differs from its target is 1 long, or turns out to be equal after all. */
        const struct dim *size = view->shape.at[i - added];
        const struct dim *advances =
            size == shape->at[i] ? &dim_one : dim_less(table, &dim_one, size);
        result.strides[i] = dim_mul(table, view->strides[i - added], advances);
    }
    return result;
}

/* The nearest axis at or before `axis` that is not 1 long, or -1. */
static int skip_ones(const struct dims *shape, int axis)
{
    while (axis >= 0 && shape->at[axis] == &dim_one)
        axis--;
    return axis;
}

bool view_reshape(struct dim_table *table, const struct view *view, const struct dims *shape,
                  struct view *out)
{
    struct view result = view_dense(table, shape);
    result.offset = view->offset;
    if (view_is_dense(table, view)) {
        *out = result;
        return true;
    }

    /* From the last axes on, match runs of old axes that are evenly spaced with runs of new axes
     * that hold as many elements. */
    int from = skip_ones(&view->shape, view->shape.rank - 1);
    int to = skip_ones(shape, shape->rank - 1);
    while (from >= 0 && to >= 0) {
        const struct dim *stride = view->strides[from];
        const struct dim *offered = &dim_one;
        const struct dim *taken = &dim_one;
        do {
            const struct dim *wanted = to >= 0 ? dim_mul(table, taken, shape->at[to]) : NULL;
            if (wanted && dim_div_exact(table, offered, wanted)) {
                result.strides[to] = dim_mul(table, stride, taken);
                taken = wanted;
                to = skip_ones(shape, to - 1);
            } else if (from >= 0 && view->strides[from] == dim_mul(table, stride, offered)) {
                offered = dim_mul(table, offered, view->shape.at[from]);
                from = skip_ones(&view->shape, from - 1);
            } else {
                return false;
            }
        } while (taken != offered);
    }

    if (from >= 0 || to >= 0)
        return false;
    *out = result;
    return true;
}

void view_evaluate(const struct view *view, const int64_t *values, struct tensor *tensor)
{
    tensor->shape.rank = view->shape.rank;
    for (int i = 0; i < view->shape.rank; i++) {
        tensor->shape.dims[i] = value_or_dynamic(view->shape.at[i], values);
        tensor->strides[i] = value_or_dynamic(view->strides[i], values);
    }
}
