#include "graph/ops/linear_attention.h"

#include "base/macros.h"

#define STATE_INPUT 3

static void require_shape(struct graph *graph, const struct value *q, const struct value *x,
                          const struct dims *shape)
{
    const struct dim *fits = dim_constant(graph->dims, x->shape.rank == shape->rank);
    for (int axis = -shape->rank; axis < 0; axis++)
        fits = dim_min(
            graph->dims, fits,
            dim_equal(graph->dims, dims_from_end(&x->shape, axis), dims_from_end(shape, axis)));
    graph_require(graph, fits, q, x, "they must agree on the items, the tokens and the heads");
}

static void linear_attention_infer(struct graph *graph, struct node *node)
{
    const struct value *q = node->in[0];
    if (!require_floats(graph, node) || !require_axis(graph, q, 4))
        return;

    const struct dim *b = q->shape.at[0], *t = q->shape.at[1], *h = q->shape.at[2];
    const struct dim *g = q->shape.at[3], *d = q->shape.at[4];
    const struct dim *e = dims_from_end(&node->in[2]->shape, -1);
    const struct dims shapes[] = {{5, {b, t, h, g, d}}, {4, {b, t, h, d}}, {4, {b, t, h, e}},
                                  {4, {b, h, d, e}},    {4, {b, t, h, d}}, {3, {b, t, h}}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        if (node->in[i])
            require_shape(graph, q, node->in[i], &shapes[i]);

    graph_require(
        graph, dim_less_equal(graph->dims, d, dim_constant(graph->dims, ATTENTION_MAX_HEAD_SIZE)),
        q, NULL, "only heads of up to 256 numbers are supported");
    node_set_output(graph, node, 0, q->dtype, &(struct dims){5, {b, t, h, g, e}});
    node_set_output(graph, node, 1, q->dtype, &shapes[STATE_INPUT]);
}

static int linear_attention_follow(struct dim_table *dims, const struct node *node, int input,
                                   int axis)
{
    (void)dims, (void)node, (void)input;
    return axis == 0 ? 0 : AXIS_MIXED;
}

/* Each token passes over the state three times, and once more for each query of a group. */
static const struct dim *linear_attention_flops(struct dim_table *dims, const struct node *node)
{
    const struct dims *q = &node->in[0]->shape;
    const struct dim *passes =
        dim_mul(dims, q->at[1], dim_add(dims, q->at[3], dim_constant(dims, 3)));
    return dim_mul(dims, dims_elements(dims, &node->out[1]->shape),
                   dim_add(dims, passes, &dim_one));
}

const struct op op_linear_attention = {
    .name = "linear_attention",
    .most_inputs = 6,
    .most_outputs = 2,
    .infer = linear_attention_infer,
    .follow = linear_attention_follow,
    .flops = linear_attention_flops,
};

struct value *build_linear_attention(struct graph *graph, const struct linear_heads *heads)
{
    struct node draft = {
        .op = &op_linear_attention,
        NODE_INPUTS(heads->q, heads->k, heads->v, heads->state, heads->decay, heads->rate),
        .optional_outputs = 1U << 1};
    return graph_add(graph, &draft);
}
