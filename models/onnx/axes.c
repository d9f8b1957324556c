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
