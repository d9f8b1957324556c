/* matmul.c: matmul of two tensors, and its forms for a weight and for bytes. */
#include "graph/ir/build.h"
#include "graph/ops/quantized.h"

/* Smaller products gain nothing from bytes, and average their errors out over too few terms. */
#define LEAST_INT8_DEPTH 32
#define LEAST_INT8_WIDTH 16

static void require_inner_sizes(struct graph *graph, const struct value *a, const struct value *b)
{
    graph_require(
        graph, dim_equal(graph->dims, dims_from_end(&a->shape, -1), dims_from_end(&b->shape, -2)),
        a, b, "the first must have as many columns as the second has rows");
}

static void finish_matmul(struct graph *graph, struct node *node, const struct dims *shape)
{
    require_inner_sizes(graph, node->in[0], node->in[1]);
    require_vector(graph, node->in[1], node->in[2], dims_from_end(shape, -1),
                   "the bias must be [N], one number for each column of the product");
    node_set_output(graph, node, 0, node->in[0]->dtype, shape);
}

static const struct dim *matmul_flops(struct dim_table *dims, const struct node *node)
{
    const struct dim *k = dims_from_end(&node->in[1]->shape, -2);
    return dim_mul(dims, dims_elements(dims, &node->out[0]->shape), dim_add(dims, k, k));
}

/* Each row is read and its result is stored, however thin the weight. */
static const struct dim *linear_element_ops(struct dim_table *dims, const struct node *node)
{
    const struct dims *out = &node->out[0]->shape;
    const struct dim *k = dims_from_end(&node->in[1]->shape, -2);
    return dim_mul(dims, dims_product(dims, out, 0, out->rank - 1),
                   dim_add(dims, k, dims_from_end(out, -1)));
}

/* The second factor is read too, for each product of the stack. With no columns, neither is. */
static const struct dim *matmul_element_ops(struct dim_table *dims, const struct node *node)
{
    const struct dims *out = &node->out[0]->shape;
    const struct dims *b = &node->in[1]->shape;
    const struct dim *reads = dim_mul(dims, dims_product(dims, out, 0, out->rank - 2),
                                      dims_product(dims, b, b->rank - 2, b->rank));
    return dim_mul(dims, dim_min(dims, dims_from_end(out, -1), &dim_one),
                   dim_add(dims, linear_element_ops(dims, node), reads));
}

static struct dims matmul_shape(struct graph *graph, const struct value *a, const struct value *b)
{
    graph_require(graph, dim_constant(graph->dims, a->shape.rank >= 2 && b->shape.rank >= 2), a, b,
                  "both must have rank 2 or more");
    if (!graph_is_ok(graph))
        return (struct dims){0};

    struct dims a_stack = a->shape;
    struct dims b_stack = b->shape;
    a_stack.rank -= 2;
    b_stack.rank -= 2;

    struct dims shape = broadcast_dims(graph, &a_stack, &b_stack, a, b);
    shape.at[shape.rank++] = dims_from_end(&a->shape, -2);
    shape.at[shape.rank++] = dims_from_end(&b->shape, -1);
    return shape;
}

static void matmul_infer(struct graph *graph, struct node *node)
{
    struct dims shape = matmul_shape(graph, node->in[0], node->in[1]);
    if (require_floats(graph, node))
        finish_matmul(graph, node, &shape);
}

/* Rows are not followed: a library may round a row by the size of the matrix that it is in. */
static int matmul_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    if (axis >= node->in[input]->shape.rank - 2)
        return AXIS_MIXED;
    return follow_from_end(dims, node, input, axis);
}

static void allow_tf32(struct node *draft, enum precision precision)
{
    if (precision == PRECISION_TF32 && draft->in[0]->dtype == DT_F32)
        draft->attrs.kernel.product.precision = precision;
}

const struct op op_matmul = {
    .name = "matmul",
    .most_inputs = 3,
    .attrs_bytes = sizeof(struct product_attrs),
    .infer = matmul_infer,
    .follow = matmul_follow,
    .flops = matmul_flops,
    .element_ops = matmul_element_ops,
    .widened_inputs = 1,
    .broadcasts = true,
    .writes_in_any_order = true,
    .precision = {NARROW_FOLLOWS, .allow_rounding = allow_tf32},
};

static void linear_infer(struct graph *graph, struct node *node)
{
    if (!require_floats(graph, node) || !require_axis(graph, node->in[0], 0))
        return;

    struct dims shape = node->in[0]->shape;
    shape.at[shape.rank - 1] = dims_from_end(&node->in[1]->shape, -1);
    finish_matmul(graph, node, &shape);
}

static int linear_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims;
    return input == 0 && axis < node->in[0]->shape.rank - 1 ? axis : AXIS_MIXED;
}

static void allow_tf32_or_int8(struct node *draft, enum precision precision)
{
    const struct dims *weight = &draft->in[1]->shape;
    if (precision == PRECISION_INT8 && weight->at[0]->low >= LEAST_INT8_DEPTH &&
        weight->at[1]->low >= LEAST_INT8_WIDTH)
        draft->attrs.kernel.product.precision = precision;
    allow_tf32(draft, precision);
}

const struct op op_linear = {
    .name = "linear",
    .most_inputs = 3,
    .attrs_bytes = sizeof(struct product_attrs),
    .infer = linear_infer,
    .follow = linear_follow,
    .flops = matmul_flops,
    .element_ops = linear_element_ops,
    .widened_inputs = 1 << 1,
    .needs_packing = true,
    .precision = {NARROW_ALWAYS, .allow_rounding = allow_tf32_or_int8},
};

struct value *build_product(struct graph *graph, const struct op *op, struct value *a,
                            struct value *b, struct value *bias, enum function activation)
{
    return graph_add(graph, &(struct node){.op = op,
                                           NODE_INPUTS(a, b, bias),
                                           .attrs.kernel.product.activation = activation});
}

static void require_bytes(struct graph *graph, const struct value *x, const struct value *zero,
                          const struct dim *zeros)
{
    if (x->dtype != DT_I8 && x->dtype != DT_U8)
        graph_fail(graph, ST_UNSUPPORTED, "%s is %s, but only INT8 and UINT8 are supported",
                   value_name(x), dtype_name(x->dtype));
    if (zero && zero->dtype != x->dtype)
        graph_fail(graph, ST_INVALID, "%s is %s, but its zero point is %s", value_name(x),
                   dtype_name(x->dtype), dtype_name(zero->dtype));
    if (zero && zero->shape.rank > 0)
        require_vector(
            graph, x, zero, zeros,
            "there must be one zero point, or one for each row or column of the product");
}

static void integer_matmul_infer(struct graph *graph, struct node *node)
{
    struct dims shape = matmul_shape(graph, node->in[0], node->in[1]);
    require_inner_sizes(graph, node->in[0], node->in[1]);
    require_bytes(graph, node->in[0], node->in[2], dims_from_end(&shape, -2));
    require_bytes(graph, node->in[1], node->in[3], dims_from_end(&shape, -1));
    node_set_output(graph, node, 0, DT_I32, &shape);
}

const struct op op_integer_matmul = {
    .name = "integer_matmul",
    .most_inputs = 4,
    .infer = integer_matmul_infer,
    .follow = matmul_follow,
    .flops = matmul_flops,
    .element_ops = matmul_element_ops,
    .broadcasts = true,
};

struct value *build_integer_matmul(struct graph *graph, struct value *a, struct value *b,
                                   struct value *a_zero, struct value *b_zero)
{
    return graph_add(graph,
                     &(struct node){.op = &op_integer_matmul, NODE_INPUTS(a, b, a_zero, b_zero)});
}

static void quantized_linear_infer(struct graph *graph, struct node *node)
{
    struct dims shape = node->in[0]->shape;
    shape.at[shape.rank - 1] = node->in[1]->shape.at[1];
    node_set_output(graph, node, 0, DT_F32, &shape);
}

const struct op op_quantized_linear = {
    .name = "quantized_linear",
    .attrs_bytes = sizeof(struct product_attrs),
    .infer = quantized_linear_infer,
    .follow = linear_follow,
    .flops = matmul_flops,
    .element_ops = linear_element_ops,
    .needs_packing = true,
};
