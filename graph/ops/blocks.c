#include "graph/ops/blocks.h"

#include <inttypes.h>

#include "graph/ir/source.h"
#include "kernels/blocks/matrix.h"

/* Kernels take the matrix's size from the attributes, so its bytes must all be there. */
static bool require_matrix(struct graph *graph, const struct node *node, const struct value *bytes)
{
    const struct block_matrix *matrix = &node->attrs.kernel.blocks;
    const struct block_type_info *type = &block_type_table[matrix->type];
    bool may_have_several = node->op == &op_block_experts;

    if (matrix->rows < 1 || matrix->columns < 1 || matrix->columns % type->weights != 0 ||
        matrix->count < 1 || (matrix->count > 1 && !may_have_several))
        graph_fail(graph, ST_INVALID,
                   "%s cannot take %s as %d of %" PRId64 " by %" PRId64 " weights of %s",
                   node->op->name, value_name(bytes), matrix->count, matrix->rows, matrix->columns,
                   type->name);
    else if (bytes->kind != VALUE_CONSTANT || bytes->dtype != DT_U8 || bytes->shape.rank != 1 ||
             (size_t)value_elements(bytes) < block_matrix_bytes(matrix))
        graph_fail(graph, ST_INVALID, "%s must be a UINT8 constant of %zu bytes", value_name(bytes),
                   block_matrix_bytes(matrix));
    return graph_is_ok(graph);
}

/* Products */

static bool require_product(struct graph *graph, const struct node *node)
{
    const struct value *x = node->in[0];
    if (x->dtype != DT_F32)
        graph_fail(graph, ST_UNSUPPORTED, "%s is %s, but only FP32 is supported", value_name(x),
                   dtype_name(x->dtype));
    if (!require_axis(graph, x, 0) || !require_matrix(graph, node, node->in[1]))
        return false;

    const struct dim *columns = dim_constant(graph->dims, node->attrs.kernel.blocks.columns);
    graph_require(graph, dim_equal(graph->dims, dims_from_end(&x->shape, -1), columns), x,
                  node->in[1], "the rows of both must be equally long");
    return graph_is_ok(graph);
}

static void linear_infer(struct graph *graph, struct node *node)
{
    const struct value *bias = node->in[2];
    if (!require_product(graph, node) ||
        !require_same_dtype(graph, &(struct node){NODE_INPUTS(node->in[0], node->in[2])}))
        return;

    struct dims shape = node->in[0]->shape;
    shape.at[shape.rank - 1] = dim_constant(graph->dims, node->attrs.kernel.blocks.rows);
    require_vector(graph, node->in[1], bias, dims_from_end(&shape, -1),
                   "the bias must be [N], one number for each row of the weight");
    node_set_output(graph, node, 0, DT_F32, &shape);
}

static int linear_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims;
    return input == 0 && axis < node->in[0]->shape.rank - 1 ? axis : AXIS_MIXED;
}

static void experts_infer(struct graph *graph, struct node *node)
{
    const struct value *x = node->in[0];
    const struct value *choices = node->in[2];
    if (choices->dtype != DT_I64)
        graph_fail(graph, ST_INVALID, "%s is %s, but choices must be INT64", value_name(choices),
                   dtype_name(choices->dtype));
    if (!require_product(graph, node) || !require_axis(graph, choices, 0))
        return;

    int last = choices->shape.rank - 1;
    const struct dim *fits = dim_constant(graph->dims, x->shape.rank == last + 2);
    for (int axis = 0; axis <= last && axis < x->shape.rank; axis++)
        if (axis < last || x->shape.at[axis] != &dim_one)
            fits = dim_min(graph->dims, fits,
                           dim_equal(graph->dims, x->shape.at[axis], choices->shape.at[axis]));
    graph_require(graph, fits, x, choices, "they must be [..,T,K] or [..,1,K], and [..,T]");
    if (!graph_is_ok(graph))
        return;

    struct dims shape = choices->shape;
    shape.at[shape.rank++] = dim_constant(graph->dims, node->attrs.kernel.blocks.rows);
    node_set_output(graph, node, 0, DT_F32, &shape);
}

static int experts_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims;
    return input != 1 && axis < node->in[2]->shape.rank - 1 ? axis : AXIS_MIXED;
}

static const struct dim *matmul_flops(struct dim_table *dims, const struct node *node)
{
    return dim_mul(dims, dims_elements(dims, &node->out[0]->shape),
                   dim_constant(dims, 2 * node->attrs.kernel.blocks.columns));
}

static const struct dim *product_element_ops(struct dim_table *dims, const struct node *node)
{
    const struct block_matrix *matrix = &node->attrs.kernel.blocks;
    const struct dims *out = &node->out[0]->shape;
    return dim_mul(dims, dims_product(dims, out, 0, out->rank - 1),
                   dim_constant(dims, matrix->columns + matrix->rows));
}

const struct op op_block_linear = {
    .name = "block_linear",
    .most_inputs = 3,
    .attrs_bytes = sizeof(struct block_matrix),
    .infer = linear_infer,
    .follow = linear_follow,
    .flops = matmul_flops,
    .element_ops = product_element_ops,
    .needs_packing = true,
    .needs_dense_inputs = true,
};

const struct op op_block_experts = {
    .name = "block_experts",
    .attrs_bytes = sizeof(struct block_matrix),
    .infer = experts_infer,
    .follow = experts_follow,
    .flops = matmul_flops,
    .element_ops = product_element_ops,
    .needs_packing = true,
    .needs_dense_inputs = true,
};

int64_t block_weights_per_token(const struct node *node)
{
    if (node->op != &op_block_linear && node->op != &op_block_experts)
        return 0;

    const struct block_matrix *matrix = &node->attrs.kernel.blocks;
    int64_t choices =
        node->op == &op_block_experts ? dims_from_end(&node->in[2]->shape, -1)->low : 1;
    return choices * matrix->rows * matrix->columns;
}

static struct value *build_with_matrix(struct graph *graph, const struct op *op, struct value *x,
                                       struct block_weight weight, struct value *third)
{
    return graph_add(graph, &(struct node){.op = op,
                                           NODE_INPUTS(x, weight.bytes, third),
                                           .attrs.kernel.blocks = weight.matrix});
}

struct value *build_block_linear(struct graph *graph, struct value *x, struct block_weight weight,
                                 struct value *bias)
{
    return build_with_matrix(graph, &op_block_linear, x, weight, bias);
}

struct value *build_block_experts(struct graph *graph, struct value *x, struct block_weight weights,
                                  struct value *choices)
{
    return build_with_matrix(graph, &op_block_experts, x, weights, choices);
}

/* The gather */

static void gather_infer(struct graph *graph, struct node *node)
{
    const struct value *indices = node->in[1];
    if (indices->dtype != DT_I64 && indices->dtype != DT_I32)
        graph_fail(graph, ST_INVALID, "%s is %s, but indices must be INT64 or INT32",
                   value_name(indices), dtype_name(indices->dtype));
    if (indices->shape.rank == MAX_RANK)
        graph_fail(graph, ST_UNSUPPORTED, "the result's rank is over the limit of %d", MAX_RANK);
    if (!require_matrix(graph, node, node->in[0]))
        return;

    struct dims shape = indices->shape;
    shape.at[shape.rank++] = dim_constant(graph->dims, node->attrs.kernel.blocks.columns);
    node_set_output(graph, node, 0, DT_F32, &shape);
}

static int gather_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)node;
    return input == 1 ? axis : AXIS_MIXED;
}

const struct op op_block_gather = {
    .name = "block_gather",
    .attrs_bytes = sizeof(struct block_matrix),
    .infer = gather_infer,
    .follow = gather_follow,
    .may_fault = true,
};

struct value *build_block_gather(struct graph *graph, struct block_weight table,
                                 struct value *indices)
{
    return graph_add(graph, &(struct node){.op = &op_block_gather,
                                           NODE_INPUTS(table.bytes, indices),
                                           .attrs.kernel.blocks = table.matrix});
}
