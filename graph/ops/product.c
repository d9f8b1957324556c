/* product.c: matmul of two tensors, and linear, its form for a weight. */
#include "graph/build.h"

static void finish_product(struct graph *graph, struct node *node, const struct dims *shape)
{
    struct dim_table *dims = graph->dims;
    const struct value *a = node->in[0];
    const struct value *b = node->in[1];
    const struct value *bias = node->in[2];

    graph_require(graph,
                  dim_equal(dims, dims_from_end(&a->shape, -1), dims_from_end(&b->shape, -2)), a, b,
                  "the first must have as many columns as the second has rows");
    if (bias)
        graph_require(graph,
                      bias->shape.rank == 1
                          ? dim_equal(dims, bias->shape.at[0], dims_from_end(shape, -1))
                          : &dim_zero,
                      b, bias, "the bias must be [N], one number for each column of the product");
    node_set_output(graph, node, 0, a->dtype, shape);
}

static const struct dim *product_flops(struct dim_table *dims, const struct node *node)
{
    const struct dim *k = dims_from_end(&node->in[1]->shape, -2);
    return dim_mul(dims, dims_elements(dims, &node->out[0]->shape), dim_add(dims, k, k));
}

static void matmul_infer(struct graph *graph, struct node *node)
{
    const struct value *a = node->in[0];
    const struct value *b = node->in[1];
    graph_require(graph, dim_constant(graph->dims, a->shape.rank >= 2 && b->shape.rank >= 2), a, b,
                  "both must have rank 2 or more");
    if (!require_floats(graph, node))
        return;

    struct dims a_stack = a->shape;
    struct dims b_stack = b->shape;
    a_stack.rank -= 2;
    b_stack.rank -= 2;

    struct dims shape = broadcast_dims(graph, &a_stack, &b_stack, a, b);
    shape.at[shape.rank++] = dims_from_end(&a->shape, -2);
    shape.at[shape.rank++] = dims_from_end(&b->shape, -1);
    finish_product(graph, node, &shape);
}

/* Rows are not followed: a library may round a row by the size of the matrix that it is in. */
static int matmul_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    if (axis >= node->in[input]->shape.rank - 2)
        return AXIS_MIXED;
    return follow_from_end(dims, node, input, axis);
}

const struct op op_matmul = {
    .name = "matmul",
    .attrs_bytes = sizeof(struct product_attrs),
    .infer = matmul_infer,
    .follow = matmul_follow,
    .flops = product_flops,
    .broadcasts = true,
    .writes_in_any_order = true,
};

static void linear_infer(struct graph *graph, struct node *node)
{
    if (!require_floats(graph, node) || !require_axis(graph, node->in[0], 0))
        return;

    struct dims shape = node->in[0]->shape;
    shape.at[shape.rank - 1] = dims_from_end(&node->in[1]->shape, -1);
    finish_product(graph, node, &shape);
}

static int linear_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims;
    return input == 0 && axis < node->in[0]->shape.rank - 1 ? axis : AXIS_MIXED;
}

const struct op op_linear = {
    .name = "linear",
    .attrs_bytes = sizeof(struct product_attrs),
    .infer = linear_infer,
    .follow = linear_follow,
    .flops = product_flops,
    .needs_packing = true,
};

struct value *build_product(struct graph *graph, const struct op *op, struct value *a,
                            struct value *b, struct value *bias, enum function activation)
{
    return graph_add(
        graph, &(struct node){.op = op, .in = {a, b, bias}, .attrs.kernel.product = {activation}});
}
