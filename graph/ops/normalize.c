/* normalize.c: the ops that scale each row by something computed over it. */
#include "graph/ir/build.h"
#include "graph/ops/along_axis.h"

static void softmax_infer(struct graph *graph, struct node *node)
{
    const struct value *x = node->in[0];
    if (require_floats(graph, node) && require_axis(graph, x, node->attrs.kernel.axis))
        node_set_output(graph, node, 0, x->dtype, &x->shape);
}

const struct op op_softmax = {
    .name = "softmax",
    .attrs_bytes = sizeof(int),
    .infer = softmax_infer,
    .follow = follow_other_axes,
    .in_place = true,
    .precision.narrowing = NARROW_FOLLOWS,
};

struct value *build_softmax(struct graph *graph, struct value *x, int axis)
{
    return graph_add(graph,
                     &(struct node){.op = &op_softmax, NODE_INPUTS(x), .attrs.kernel.axis = axis});
}

const struct op op_log_softmax = {
    .name = "log_softmax",
    .attrs_bytes = sizeof(int),
    .infer = softmax_infer,
    .follow = follow_other_axes,
    .in_place = true,
};

struct value *build_log_softmax(struct graph *graph, struct value *x, int axis)
{
    return graph_add(
        graph, &(struct node){.op = &op_log_softmax, NODE_INPUTS(x), .attrs.kernel.axis = axis});
}

static void layer_norm_infer(struct graph *graph, struct node *node)
{
    const struct value *x = node->in[0];
    if (!require_floats(graph, node) || !require_axis(graph, x, 0))
        return;

    for (int i = 1; i <= 2; i++)
        require_vector(graph, x, node->in[i], dims_from_end(&x->shape, -1),
                       "a scale or bias must be as long as a row");
    if (node->in[3])
        graph_require(graph, dim_constant(graph->dims, dims_equal(&x->shape, &node->in[3]->shape)),
                      x, node->in[3], "the residual must have the same shape");
    node_set_output(graph, node, 0, x->dtype, &x->shape);
}

const struct op op_layer_norm = {
    .name = "layer_norm",
    .most_inputs = 4,
    .attrs_bytes = sizeof(struct norm_attrs),
    .infer = layer_norm_infer,
    .follow = follow_leading_axes,
    .in_place = true,
    .precision.narrowing = NARROW_FOLLOWS,
};

struct value *build_layer_norm(struct graph *graph, struct value *x, struct value *scale,
                               struct value *bias, struct value *residual, double epsilon)
{
    return graph_add(graph, &(struct node){.op = &op_layer_norm,
                                           NODE_INPUTS(x, scale, bias, residual),
                                           .attrs.kernel.norm = {epsilon}});
}
