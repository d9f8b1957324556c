#include "models/onnx/axes.h"

const struct dim *chosen_axis(struct import *import, const struct dim *axis, int rank)
{
    struct dim_table *dims = import->dims;
    if (dim_is_constant(axis))
        return dim_constant(dims, import_axis(import, axis->low, rank));

    const struct dim *count = dim_constant(dims, rank);
    axis = dim_add(dims, axis, dim_mul(dims, dim_less(dims, axis, &dim_zero), count));
    graph_require(import->graph,
                  dim_min(dims, dim_less_equal(dims, &dim_zero, axis), dim_less(dims, axis, count)),
                  import->in[0], NULL, "an axis is out of range");
    return axis;
}

const struct dim *is_axis(struct dim_table *dims, const struct dim *axis, int which)
{
    return dim_equal(dims, axis, dim_constant(dims, which));
}

struct integers chosen_axes(struct import *import, struct integers list, int count, int rank)
{
    struct dim_table *dims = import->dims;
    if (axes_are_fixed(&list))
        import_axes(import, &list, rank);
    if (!list.is_given)
        list.count = count;
    if (list.count > rank)
        graph_fail(import->graph, ST_INVALID, "it names %d axes for rank %d", list.count, rank);

    for (int i = 0; i < list.count; i++) {
        list.at[i] = chosen_axis(import, list.is_given ? list.at[i] : dim_constant(dims, i), rank);
        for (int j = 0; j < i; j++)
            graph_require(import->graph,
                          dim_sub(dims, &dim_one, dim_equal(dims, list.at[i], list.at[j])),
                          import->in[0], NULL, "an axis is named twice");
    }
    return list;
}

bool axes_are_fixed(const struct integers *axes)
{
    for (int i = 0; i < axes->count; i++)
        if (!dim_is_constant(axes->at[i]))
            return false;
    return true;
}

const struct dim *number_for_axis(struct dim_table *dims, const struct integers *axes, int which,
                                  const struct dim *const *numbers, const struct dim *fallback)
{
    for (int i = 0; i < axes->count; i++)
        fallback = dim_select(dims, is_axis(dims, axes->at[i], which), numbers[i], fallback);
    return fallback;
}

const struct dim *is_listed(struct dim_table *dims, const struct integers *axes, int which)
{
    const struct dim *is_any = &dim_zero;
    for (int i = 0; i < axes->count; i++)
        is_any = dim_max(dims, is_any, is_axis(dims, axes->at[i], which));
    return is_any;
}

/* The place of an axis among those that are not listed, or -1. */
static const struct dim *place_among_rest(struct dim_table *dims, const struct integers *axes,
                                          int which)
{
    const struct dim *place = dim_constant(dims, which);
    for (int i = 0; i < which; i++)
        place = dim_sub(dims, place, is_listed(dims, axes, i));
    return dim_select(dims, is_listed(dims, axes, which), dim_constant(dims, -1), place);
}

struct value *drop_listed(struct graph *graph, struct value *x, const struct integers *axes)
{
    if (!graph_is_ok(graph))
        return &graph->dummy;

    struct dims shape = dims_filled(x->shape.rank - axes->count, &dim_one);
    for (int i = 0; i < x->shape.rank; i++)
        shape = resized_along(graph->dims, shape, place_among_rest(graph->dims, axes, i),
                              x->shape.at[i]);
    return build_reshape(graph, x, &shape);
}

struct value *insert_listed(struct graph *graph, struct value *x, const struct integers *axes)
{
    struct dim_table *dims = graph->dims;
    if (!graph_is_ok(graph))
        return &graph->dummy;

    struct dims shape = dims_filled(x->shape.rank + axes->count, &dim_one);
    for (int i = 0; i < shape.rank; i++) {
        const struct dim *place = place_among_rest(dims, axes, i);
        for (int j = 0; j < x->shape.rank; j++)
            shape.at[i] = dim_select(dims, is_axis(dims, place, j), x->shape.at[j], shape.at[i]);
    }
    return build_reshape(graph, x, &shape);
}

struct dims resized_along(struct dim_table *dims, struct dims shape, const struct dim *axis,
                          const struct dim *size)
{
    for (int i = 0; i < shape.rank; i++)
        shape.at[i] = dim_select(dims, is_axis(dims, axis, i), size, shape.at[i]);
    return shape;
}

struct value *around_axis(struct graph *graph, struct value *x, const struct dim *axis, int rank)
{
    struct dim_table *dims = graph->dims;
    struct dims shape = dims_filled(3, &dim_one);
    for (int i = 0; i < rank; i++) {
        const struct dim *here = dim_constant(dims, i);
        const struct dim *belongs[] = {dim_less(dims, here, axis), is_axis(dims, axis, i),
                                       dim_less(dims, axis, here)};
        for (int part = 0; part < 3; part++)
            shape.at[part] = dim_mul(dims, shape.at[part],
                                     dim_select(dims, belongs[part], x->shape.at[i], &dim_one));
    }

    for (int i = rank; i < x->shape.rank; i++)
        shape.at[shape.rank++] = x->shape.at[i];
    return build_reshape(graph, x, &shape);
}
