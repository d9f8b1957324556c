/* embedding_bag.c: sums rows of a table, with no memory for the rows themselves. */
#include "graph/ops/embedding_bag.h"

static void embedding_bag_infer(struct graph *graph, struct node *node)
{
    struct dim_table *dims = graph->dims;
    const struct value *table = node->in[0], *indices = node->in[1], *weights = node->in[2];
    bool is_table = table->shape.rank == 2 && dtype_is_float(table->dtype);
    bool is_list = indices->shape.rank == 2 && indices->shape.at[0] == &dim_one &&
                   (indices->dtype == DT_I64 || indices->dtype == DT_I32);
    bool weighs_each = !weights || (dims_equal(&weights->shape, &indices->shape) &&
                                    weights->dtype == table->dtype);

    graph_require(graph, dim_constant(dims, is_table), table, NULL,
                  "it must be a matrix of floats");
    graph_require(graph, dim_constant(dims, is_list), indices, NULL,
                  "it must be one row of integers");
    graph_require(graph, dim_constant(dims, weighs_each), weights, indices,
                  "there must be one weight for each index");
    node_set_output(graph, node, 0, table->dtype,
                    &(struct dims){2, {&dim_one, dims_from_end(&table->shape, -1)}});
}

static int embedding_bag_follow(struct dim_table *dims, const struct node *node, int input,
                                int axis)
{
    (void)dims, (void)node;
    return axis == (input == 0) ? axis : AXIS_MIXED;
}

static const struct dim *embedding_bag_flops(struct dim_table *dims, const struct node *node)
{
    const struct dim *rows = dim_add(dims, node->in[1]->shape.at[1], &dim_one);
    return dim_mul(dims, rows, node->in[0]->shape.at[1]);
}

const struct op op_embedding_bag = {
    .name = "embedding_bag",
    .most_inputs = 3,
    .infer = embedding_bag_infer,
    .follow = embedding_bag_follow,
    .flops = embedding_bag_flops,
    .widened_inputs = 1,
    .may_fault = true,
};

struct value *build_embedding_bag(struct graph *graph, struct value *table, struct value *indices,
                                  struct value *weights)
{
    return graph_add(graph,
                     &(struct node){.op = &op_embedding_bag, NODE_INPUTS(table, indices, weights)});
}
