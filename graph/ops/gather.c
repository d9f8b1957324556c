/* gather.c: the gathers, each with the inputs (data, indices), and the scatters that undo them. */
#include "graph/ir/build.h"
#include "graph/ops/along_axis.h"

static bool require_indices(struct graph *graph, const struct node *node, int axis)
{
    const struct value *indices = node->in[1];
    if (indices->dtype != DT_I64 && indices->dtype != DT_I32)
        graph_fail(graph, ST_INVALID, "%s is %s, but indices must be INT64 or INT32",
                   value_name(indices), dtype_name(indices->dtype));
    return require_axis(graph, node->in[0], axis);
}

/* Appends the axes [first, end) of `from`. */
static void append_axes(struct graph *graph, struct dims *shape, const struct dims *from, int first,
                        int end)
{
    if (shape->rank + end - first > MAX_RANK) {
        graph_fail(graph, ST_UNSUPPORTED, "the result's rank is over the limit of %d", MAX_RANK);
        return;
    }
    for (int i = first; i < end; i++)
        shape->at[shape->rank++] = from->at[i];
}

static void infer_along(struct graph *graph, struct node *node, int axis)
{
    const struct dims *data = &node->in[0]->shape;
    const struct dims *indices = &node->in[1]->shape;
    if (!require_indices(graph, node, axis))
        return;

    struct dims shape = {0};
    append_axes(graph, &shape, data, 0, axis);
    append_axes(graph, &shape, indices, 0, indices->rank);
    append_axes(graph, &shape, data, axis + 1, data->rank);
    node_set_output(graph, node, 0, node->in[0]->dtype, &shape);
}

static void gather_infer(struct graph *graph, struct node *node)
{
    infer_along(graph, node, node->attrs.kernel.axis);
}

static int gather_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    int indexed = node->attrs.kernel.axis;
    if (input == 1)
        return indexed + axis;
    if (axis == indexed)
        return AXIS_MIXED;
    return axis < indexed ? axis : follow_from_end(dims, node, input, axis);
}

const struct op op_gather = {
    .name = "gather",
    .attrs_bytes = sizeof(int),
    .infer = gather_infer,
    .follow = gather_follow,
    .moved_inputs = 1,
    .widened_inputs = 1,
    .may_fault = true,
    .precision.narrowing = NARROW_TABLE,
};

static void embedding_infer(struct graph *graph, struct node *node)
{
    infer_along(graph, node, 0);
}

static int embedding_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    if (input == 1)
        return axis;
    bool counts_rows = input == 2 && axis < node->in[2]->shape.rank - 1;
    return counts_rows ? follow_from_end(dims, node, input, axis) : AXIS_MIXED;
}

const struct op op_embedding = {
    .name = "embedding",
    .most_inputs = 4,
    .attrs_bytes = sizeof(struct norm_attrs),
    .infer = embedding_infer,
    .follow = embedding_follow,
    .widened_inputs = 1,
    .may_fault = true,
};

struct value *build_embedding(struct graph *graph, struct value *table, struct value *indices,
                              struct value *addend, struct value *affine, double epsilon)
{
    return graph_add(graph, &(struct node){.op = &op_embedding,
                                           NODE_INPUTS(table, indices, addend, affine),
                                           .attrs.kernel.norm = {epsilon}});
}

static void gather_elements_infer(struct graph *graph, struct node *node)
{
    const struct value *data = node->in[0];
    const struct value *indices = node->in[1];
    graph_require(graph, dim_constant(graph->dims, data->shape.rank == indices->shape.rank), data,
                  indices, "they must have one rank");
    if (!require_indices(graph, node, node->attrs.kernel.axis))
        return;

    for (int i = 0; i < data->shape.rank; i++)
        if (i != node->attrs.kernel.axis)
            graph_require(graph,
                          dim_less_equal(graph->dims, indices->shape.at[i], data->shape.at[i]),
                          data, indices, "the indices may be larger only along the axis");
    node_set_output(graph, node, 0, data->dtype, &indices->shape);
}

static int gather_elements_follow(struct dim_table *dims, const struct node *node, int input,
                                  int axis)
{
    return input == 1 ? axis : follow_other_axes(dims, node, input, axis);
}

const struct op op_gather_elements = {
    .name = "gather_elements",
    .attrs_bytes = sizeof(int),
    .infer = gather_elements_infer,
    .follow = gather_elements_follow,
    .moved_inputs = 1,
    .may_fault = true,
    .precision.narrowing = NARROW_IN_RANGE,
};

static void gather_nd_infer(struct graph *graph, struct node *node)
{
    const struct value *data = node->in[0];
    const struct value *indices = node->in[1];
    int batch_axes = node->attrs.kernel.axis;
    if (!require_indices(graph, node, batch_axes) || !require_axis(graph, indices, batch_axes))
        return;

    const struct dim *depth = dims_from_end(&indices->shape, -1);
    bool fits =
        dim_is_constant(depth) && depth->low >= 1 && depth->low <= data->shape.rank - batch_axes;
    graph_require(graph, dim_constant(graph->dims, fits), data, indices,
                  "the indices' last dimension must be fixed, and count axes that the data has");
    if (!fits)
        return;

    for (int i = 0; i < batch_axes; i++)
        graph_require(graph, dim_equal(graph->dims, data->shape.at[i], indices->shape.at[i]), data,
                      indices, "their batch dimensions must be equal");

    struct dims shape = {0};
    append_axes(graph, &shape, &indices->shape, 0, indices->shape.rank - 1);
    append_axes(graph, &shape, &data->shape, batch_axes + (int)depth->low, data->shape.rank);
    node_set_output(graph, node, 0, data->dtype, &shape);
}

static int gather_nd_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    const struct dims *indices = &node->in[1]->shape;
    int batch_axes = node->attrs.kernel.axis;
    if (input == 1)
        return axis < indices->rank - 1 ? axis : AXIS_MIXED;
    if (axis < batch_axes)
        return axis;

    bool is_indexed = axis < batch_axes + dims_from_end(indices, -1)->low;
    return is_indexed ? AXIS_MIXED : follow_from_end(dims, node, input, axis);
}

const struct op op_gather_nd = {
    .name = "gather_nd",
    .attrs_bytes = sizeof(int),
    .infer = gather_nd_infer,
    .follow = gather_nd_follow,
    .moved_inputs = 1,
    .may_fault = true,
    .precision.narrowing = NARROW_IN_RANGE,
};

struct value *build_gather(struct graph *graph, const struct op *op, struct value *data,
                           struct value *indices, int axis)
{
    return graph_add(
        graph, &(struct node){.op = op, NODE_INPUTS(data, indices), .attrs.kernel.axis = axis});
}

/* The updates are what the gather with these indices would give. */
static void scatter_infer(struct graph *graph, struct node *node)
{
    const struct scatter_attrs *attrs = &node->attrs.kernel.scatter;
    const struct value *data = node->in[0];
    const struct value *updates = node->in[2];

    struct value *gathered = NULL;
    struct node gather = {NODE_INPUTS(node->in[0], node->in[1]), .out = &gathered,
                          .attrs.kernel.axis = attrs->axis};
    (node->op == &op_scatter_nd ? gather_nd_infer : gather_elements_infer)(graph, &gather);
    if (!gathered ||
        !require_same_dtype(graph, &(struct node){NODE_INPUTS(node->in[0], node->in[2])}))
        return;
    if (attrs->function != FN_COPY && (data->dtype == DT_BOOL || data->dtype == DT_BYTES))
        graph_fail(graph, ST_UNSUPPORTED, "%s updates can only replace", dtype_name(data->dtype));

    const struct dims *picked = &gathered->shape;
    const struct dim *fits = dim_constant(graph->dims, picked->rank == updates->shape.rank);
    for (int axis = -picked->rank; axis < 0; axis++)
        fits = dim_min(graph->dims, fits,
                       dim_equal(graph->dims, dims_from_end(picked, axis),
                                 dims_from_end(&updates->shape, axis)));
    graph_require(graph, fits, node->in[1], updates,
                  "the updates must have the shape of what the indices pick");
    node_set_output(graph, node, 0, data->dtype, &data->shape);
}

static int scatter_elements_follow(struct dim_table *dims, const struct node *node, int input,
                                   int axis)
{
    (void)dims, (void)input;
    bool is_whole = node->in[1]->shape.at[axis] == node->in[0]->shape.at[axis];
    return is_whole && axis != node->attrs.kernel.scatter.axis ? axis : AXIS_MIXED;
}

static int scatter_nd_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    const struct dims *indices = &node->in[1]->shape;
    int64_t first_free = input == 0 ? dims_from_end(indices, -1)->low : indices->rank - 1;
    return input != 1 && axis >= first_free ? follow_from_end(dims, node, input, axis) : AXIS_MIXED;
}

static const struct dim *scatter_flops(struct dim_table *dims, const struct node *node)
{
    return dim_add(dims, dims_elements(dims, &node->in[0]->shape),
                   dims_elements(dims, &node->in[2]->shape));
}

const struct op op_scatter_elements = {
    .name = "scatter_elements",
    .attrs_bytes = sizeof(struct scatter_attrs),
    .infer = scatter_infer,
    .follow = scatter_elements_follow,
    .flops = scatter_flops,
    .may_fault = true,
};

const struct op op_scatter_nd = {
    .name = "scatter_nd",
    .attrs_bytes = sizeof(struct scatter_attrs),
    .infer = scatter_infer,
    .follow = scatter_nd_follow,
    .flops = scatter_flops,
    .may_fault = true,
};

struct value *build_scatter(struct graph *graph, const struct op *op, struct value *data,
                            struct value *indices, struct value *updates,
                            struct scatter_attrs attrs)
{
    return graph_add(graph, &(struct node){.op = op,
                                           NODE_INPUTS(data, indices, updates),
                                           .attrs.kernel.scatter = attrs});
}
