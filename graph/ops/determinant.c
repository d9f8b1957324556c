#include "graph/ops/determinant.h"

static void determinant_infer(struct graph *graph, struct node *node)
{
    const struct value *x = node->in[0];
    if (!require_floats(graph, node) || !require_axis(graph, x, 1))
        return;

    struct dims stack = x->shape;
    stack.rank -= 2;
    const struct dim *n = stack.at[stack.rank];
    graph_require(graph, dim_equal(graph->dims, n, stack.at[stack.rank + 1]), x, NULL,
                  "its matrices must be square");
    node_set_output(graph, node, 0, x->dtype, &stack);
    node_set_output(graph, node, 1, DT_F64, &(struct dims){2, {n, n}});
}

static int determinant_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)input;
    return axis < node->out[0]->shape.rank ? axis : AXIS_MIXED;
}

static const struct dim *determinant_flops(struct dim_table *dims, const struct node *node)
{
    const struct dims *shape = &node->in[0]->shape;
    return dim_mul(dims, dims_elements(dims, shape), dims_from_end(shape, -1));
}

const struct op op_determinant = {
    .name = "determinant",
    .most_outputs = 2,
    .infer = determinant_infer,
    .follow = determinant_follow,
    .flops = determinant_flops,
};

struct value *build_determinant(struct graph *graph, struct value *x)
{
    return graph_add(
        graph, &(struct node){.op = &op_determinant, NODE_INPUTS(x), .optional_outputs = 1U << 1});
}
