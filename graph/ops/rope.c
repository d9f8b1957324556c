/* rope.c: rotary position embeddings, from angles that the graph has worked out. */
#include "graph/ops/rope.h"

#include "graph/ops/along_axis.h"

static void require_angles(struct graph *graph, const struct value *x, const struct value *angles,
                           const struct dim *pairs)
{
    struct dims expected = x->shape;
    expected.rank--;
    expected.at[expected.rank - 1] = pairs;
    graph_require(graph, dim_constant(graph->dims, dims_equal(&angles->shape, &expected)), x,
                  angles, "cosines and sines must have a row of one length for each token");

    if (angles->dtype != DT_F32)
        graph_fail(graph, ST_INVALID, "%s is %s, but cosines and sines must be FP32",
                   value_name(angles), dtype_name(angles->dtype));
}

static void rope_infer(struct graph *graph, struct node *node)
{
    struct dim_table *dims = graph->dims;
    const struct value *x = node->in[0];
    if (!dtype_is_float(x->dtype))
        graph_fail(graph, ST_UNSUPPORTED, "%s is %s, but only float types are supported",
                   value_name(x), dtype_name(x->dtype));
    if (!require_axis(graph, x, 1))
        return;

    const struct dim *pairs = dims_from_end(&node->in[1]->shape, -1);
    require_angles(graph, x, node->in[1], pairs);
    require_angles(graph, x, node->in[2], pairs);
    graph_require(graph,
                  dim_less_equal(dims, dim_add(dims, pairs, pairs), dims_from_end(&x->shape, -1)),
                  x, node->in[1], "a head must have a pair of elements for each angle");
    node_set_output(graph, node, 0, x->dtype, &x->shape);
}

const struct op op_rope = {
    .name = "rope",
    .attrs_bytes = sizeof(struct rope_attrs),
    .infer = rope_infer,
    .follow = follow_leading_axes,
    .in_place = true,
    .precision = {NARROW_FOLLOWS, .wide_inputs = 1 << 1 | 1 << 2},
};

struct value *build_rope(struct graph *graph, struct value *x, struct value *cosines,
                         struct value *sines, struct rope_attrs attrs)
{
    return graph_add(
        graph,
        &(struct node){.op = &op_rope, NODE_INPUTS(x, cosines, sines), .attrs.kernel.rope = attrs});
}
