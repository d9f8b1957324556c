/* random.c: tensors of random numbers. */
#include "graph/ops/random.h"

static void random_infer(struct graph *graph, struct node *node)
{
    if (require_floats(graph, node))
        node_set_output(graph, node, 0, node->in[0]->dtype, &node->shape);
}

/* Its inputs have no axes, so it needs no `follow`. */
const struct op op_random = {
    .name = "random",
    .attrs_bytes = offsetof(struct random_attrs, has_seed) + sizeof(bool),
    .infer = random_infer,
    .is_random = true,
    .precision.narrowing = NARROW_AS_WRITTEN,
};

struct value *build_random(struct graph *graph, struct value *offset, struct value *scale,
                           const struct dims *shape, struct random_attrs attrs)
{
    /* Equal nodes would be merged, so each that has no seed gets a number of its own. */
    if (!attrs.has_seed)
        attrs.seed = (uint32_t)graph->node_count;
    return graph_add(graph, &(struct node){.op = &op_random,
                                           NODE_INPUTS(offset, scale),
                                           .attrs.kernel.random = attrs,
                                           .shape = *shape});
}
