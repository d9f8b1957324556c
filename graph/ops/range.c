#include "graph/ir/build.h"

static void range_infer(struct graph *graph, struct node *node)
{
    if (require_same_dtype(graph, node))
        node_set_output(graph, node, 0, node->in[0]->dtype, &node->shape);
}

/* Its inputs have no axes, so it needs no `follow`. */
const struct op op_range = {
    .name = "range",
    .infer = range_infer,
};

struct value *build_range(struct graph *graph, struct value *start, struct value *step,
                          const struct dim *count)
{
    const struct dims scalar = {0};
    start = build_reshape(graph, start, &scalar);
    step = build_reshape(graph, step, &scalar);
    return graph_add(
        graph, &(struct node){.op = &op_range, NODE_INPUTS(start, step), .shape = {1, {count}}});
}
