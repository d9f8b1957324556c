/* rms_norm.c: scales each row by the root of its mean square. */
#include "graph/ops/rms_norm.h"
#include "graph/ops/along_axis.h"

static void rms_norm_infer(struct graph *graph, struct node *node)
{
    const struct value *x = node->in[0];
    if (!require_floats(graph, node) || !require_axis(graph, x, 0))
        return;

    require_vector(graph, x, node->in[1], dims_from_end(&x->shape, -1),
                   "the scale must be as long as a row");
    node_set_output(graph, node, 0, x->dtype, &x->shape);
}

const struct op op_rms_norm = {
    .name = "rms_norm",
    .attrs_bytes = sizeof(struct norm_attrs),
    .infer = rms_norm_infer,
    .follow = follow_leading_axes,
    .in_place = true,
    .precision.narrowing = NARROW_FOLLOWS,
};

struct value *build_rms_norm(struct graph *graph, struct value *x, struct value *scale,
                             double epsilon)
{
    return graph_add(
        graph,
        &(struct node){.op = &op_rms_norm, NODE_INPUTS(x, scale), .attrs.kernel.norm = {epsilon}});
}
