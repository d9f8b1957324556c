/* chain.c: several elementwise functions in one pass. */
#include "graph/ir/build.h"

static void chain_infer(struct graph *graph, struct node *node)
{
    if (!require_floats(graph, node))
        return;

    struct dims shape = node->in[0]->shape;
    for (int i = 1; i < CHAIN_MAX_INPUTS && node->in[i]; i++)
        shape = broadcast_dims(graph, &shape, &node->in[i]->shape, node->in[i - 1], node->in[i]);
    node_set_output(graph, node, 0, node->in[0]->dtype, &shape);
}

static const struct dim *chain_flops(struct dim_table *dims, const struct node *node)
{
    return dim_mul(dims, dims_elements(dims, &node->out[0]->shape),
                   dim_constant(dims, node->attrs.kernel.chain.length));
}

const struct op op_chain = {
    .name = "chain",
    .most_inputs = CHAIN_MAX_INPUTS,
    .attrs_bytes = offsetof(struct chain_attrs, length) + sizeof(int),
    .infer = chain_infer,
    .follow = follow_from_end,
    .flops = chain_flops,
    .broadcasts = true,
    .in_place = true,
};

struct value *build_chain(struct graph *graph, struct value *const *inputs,
                          const struct chain_attrs *attrs)
{
    struct node draft = {
        .op = &op_chain, .in = inputs, .in_count = CHAIN_MAX_INPUTS, .attrs.kernel.chain = *attrs};
    return graph_add(graph, &draft);
}
