/* reduce.c: sums and extremes along axes, running sums, and where the extremes lie. */
#include "graph/ir/build.h"

static bool require_number(struct graph *graph, const struct value *x)
{
    if (x->dtype == DT_BOOL)
        graph_fail(graph, ST_UNSUPPORTED, "%s is BOOL, but only numbers are supported",
                   value_name(x));
    return graph_is_ok(graph);
}

static void reduce_infer(struct graph *graph, struct node *node)
{
    const struct value *x = node->in[0];
    struct dims shape = x->shape;
    for (int i = 0; i < shape.rank; i++)
        if (node->attrs.kernel.reduce.axes >> i & 1)
            shape.at[i] = &dim_one;

    if (require_number(graph, x))
        node_set_output(graph, node, 0, x->dtype, &shape);
}

static int reduce_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)input;
    return node->attrs.kernel.reduce.axes >> axis & 1 ? AXIS_MIXED : axis;
}

static const struct dim *reduce_flops(struct dim_table *dims, const struct node *node)
{
    return dims_elements(dims, &node->in[0]->shape);
}

/* No limit on memory bounds a view, and gathering its elements can take 20 times as long. */
static const struct dim *reduce_element_ops(struct dim_table *dims, const struct node *node)
{
    const struct node *producer = node->in[0]->producer;
    int64_t slowness = producer && producer->op->view ? 20 : 1;
    return dim_mul(dims, reduce_flops(dims, node), dim_constant(dims, slowness));
}

const struct op op_reduce = {
    .name = "reduce",
    .attrs_bytes = sizeof(struct reduce_attrs),
    .infer = reduce_infer,
    .follow = reduce_follow,
    .flops = reduce_flops,
    .element_ops = reduce_element_ops,
};

struct value *build_reduce(struct graph *graph, struct value *x, struct reduce_attrs attrs)
{
    return graph_add(
        graph, &(struct node){.op = &op_reduce, NODE_INPUTS(x), .attrs.kernel.reduce = attrs});
}

static void cumsum_infer(struct graph *graph, struct node *node)
{
    const struct value *x = node->in[0];
    if (require_number(graph, x) && require_axis(graph, x, node->attrs.kernel.cumsum.axis))
        node_set_output(graph, node, 0, x->dtype, &x->shape);
}

static int cumsum_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)input;
    return axis == node->attrs.kernel.cumsum.axis ? AXIS_MIXED : axis;
}

const struct op op_cumsum = {
    .name = "cumsum",
    .attrs_bytes = offsetof(struct cumsum_attrs, multiplies) + sizeof(bool),
    .infer = cumsum_infer,
    .follow = cumsum_follow,
};

struct value *build_cumsum(struct graph *graph, struct value *x, struct cumsum_attrs attrs)
{
    return graph_add(
        graph, &(struct node){.op = &op_cumsum, NODE_INPUTS(x), .attrs.kernel.cumsum = attrs});
}

static void top_k_infer(struct graph *graph, struct node *node)
{
    struct dim_table *dims = graph->dims;
    const struct value *x = node->in[0];
    int axis = node->attrs.kernel.top_k.axis;
    const struct dim *count = node->shape.at[axis];

    graph_require(graph,
                  dim_min(dims, dim_less_equal(dims, &dim_zero, count),
                          dim_less_equal(dims, count, x->shape.at[axis])),
                  x, &(struct value){.name = "the result", .shape = node->shape},
                  "the axis must hold as many elements as are picked from it");
    if (require_number(graph, x))
        node_set_output(graph, node, 0, DT_I64, &node->shape);
}

static int top_k_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)input;
    return axis == node->attrs.kernel.top_k.axis ? AXIS_MIXED : axis;
}

/* Each element may sink through a heap of those picked so far, with four comparisons a level. */
static const struct dim *top_k_element_ops(struct dim_table *dims, const struct node *node)
{
    int64_t comparisons = 0;
    for (int64_t size = node->shape.at[node->attrs.kernel.top_k.axis]->high; size > 0; size /= 2)
        comparisons += 4;
    return dim_mul(dims, reduce_flops(dims, node), dim_constant(dims, comparisons));
}

const struct op op_top_k = {
    .name = "top_k",
    .attrs_bytes = offsetof(struct top_k_attrs, prefers_last) + sizeof(bool),
    .infer = top_k_infer,
    .follow = top_k_follow,
    .flops = reduce_flops,
    .element_ops = top_k_element_ops,
};

struct value *build_top_k(struct graph *graph, struct value *x, const struct dim *count,
                          struct top_k_attrs attrs)
{
    if (!require_axis(graph, x, attrs.axis))
        return &graph->dummy;

    struct node draft = {
        .op = &op_top_k, NODE_INPUTS(x), .attrs.kernel.top_k = attrs, .shape = x->shape};
    draft.shape.at[attrs.axis] = count;
    return graph_add(graph, &draft);
}
