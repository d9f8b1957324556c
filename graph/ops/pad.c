/* pad.c: pad(x, fill, before), whose last input always has contents. */
#include "graph/ir/build.h"

static void require_axis_fits(struct graph *graph, const struct node *node, int axis)
{
    struct dim_table *dims = graph->dims;
    const struct value *x = node->in[0];
    const struct dim *before = node->in[2]->contents[axis];
    const struct dim *distance = dim_max(dims, before, dim_sub(dims, &dim_zero, before));
    const struct value result = {.name = "the result", .shape = node->shape};

    graph_require(graph, dim_less_equal(dims, distance, dim_constant(dims, MAX_TENSOR_ELEMENTS)), x,
                  NULL, "its padding is too large");
    graph_require(graph, dim_less_equal(dims, &dim_zero, node->shape.at[axis]), x, &result,
                  "no dimension may be negative");
    if (node->attrs.kernel.pad.mode != PAD_CONSTANT)
        graph_require(graph,
                      dim_max(dims, dim_less(dims, &dim_zero, x->shape.at[axis]),
                              dim_equal(dims, node->shape.at[axis], &dim_zero)),
                      x, &result, "an empty axis has nothing to pad with");
}

static void pad_infer(struct graph *graph, struct node *node)
{
    const struct value *x = node->in[0];
    for (int i = 0; i < x->shape.rank; i++)
        if (node->attrs.kernel.pad.axes >> i & 1)
            require_axis_fits(graph, node, i);

    if (require_same_dtype(graph, &(struct node){NODE_INPUTS(node->in[0], node->in[1])}))
        node_set_output(graph, node, 0, x->dtype, &node->shape);
}

static int pad_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims;
    return input == 0 && !(node->attrs.kernel.pad.axes >> axis & 1) ? axis : AXIS_MIXED;
}

const struct op op_pad = {
    .name = "pad",
    .attrs_bytes = sizeof(struct pad_attrs),
    .infer = pad_infer,
    .follow = pad_follow,
};

struct value *build_pad(struct graph *graph, struct value *x, enum pad_mode mode,
                        struct value *fill, const struct dims *before, const struct dims *shape)
{
    unsigned axes = 0;
    for (int i = 0; i < x->shape.rank && graph_is_ok(graph); i++)
        if (before->at[i] != &dim_zero || shape->at[i] != x->shape.at[i])
            axes |= 1U << i;
    if (axes == 0)
        return x;

    fill = build_reshape(graph, fill, &(struct dims){0});
    struct value *start =
        graph_sizes(graph, DT_I64, &(struct shape){1, {before->rank}}, before->at);
    struct node draft = {.op = &op_pad,
                         NODE_INPUTS(x, fill, start),
                         .attrs.kernel.pad = {mode, axes},
                         .shape = *shape};
    return graph_add(graph, &draft);
}
