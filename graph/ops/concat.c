#include "base/macros.h"
#include "graph/ir/build.h"
#include "graph/ops/along_axis.h"

static void concat_infer(struct graph *graph, struct node *node)
{
    const struct value *first = node->in[0];
    int axis = node->attrs.kernel.axis;
    if (!require_axis(graph, first, axis) || !require_same_dtype(graph, node))
        return;

    struct dims shape = first->shape;
    for (int i = 1; i < node->in_count; i++) {
        const struct dims *part = &node->in[i]->shape;
        graph_require(graph, dim_constant(graph->dims, part->rank == shape.rank), first,
                      node->in[i], "they must have one rank");

        for (int at = 0; at < MIN(shape.rank, part->rank); at++) {
            if (at == axis)
                shape.at[at] = dim_add(graph->dims, shape.at[at], part->at[at]);
            else
                graph_require(graph, dim_equal(graph->dims, shape.at[at], part->at[at]), first,
                              node->in[i], "they may differ only along the axis that joins them");
        }
    }
    node_set_output(graph, node, 0, first->dtype, &shape);
}

const struct op op_concat = {
    .name = "concat",
    .attrs_bytes = sizeof(int),
    .infer = concat_infer,
    .follow = follow_other_axes,
    .moved_inputs = ALL_OPERANDS,
    .precision.narrowing = NARROW_IN_RANGE,
};

struct value *build_concat(struct graph *graph, struct value *const *parts, size_t count, int axis)
{
    if (count == 1)
        return require_axis(graph, parts[0], axis) ? parts[0] : &graph->dummy;

    struct node draft = {
        .op = &op_concat, .in = parts, .in_count = (int)count, .attrs.kernel.axis = axis};
    return graph_add(graph, &draft);
}
