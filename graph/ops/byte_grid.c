#include "graph/ir/build.h"
#include "graph/ops/quantized.h"
#include "kernels/quantized.h"

static void byte_grid_infer(struct graph *graph, struct node *node)
{
    const struct value *x = node->in[0];
    if (x->dtype != DT_F32)
        graph_fail(graph, ST_UNSUPPORTED, "%s is %s, but only FP32 is supported", value_name(x),
                   dtype_name(x->dtype));
    node_set_output(graph, node, 0, DT_F32,
                    &(struct dims){1, {dim_constant(graph->dims, GRID_NUMBERS)}});
}

static int byte_grid_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)node, (void)input, (void)axis;
    return AXIS_MIXED;
}

static const struct dim *byte_grid_flops(struct dim_table *dims, const struct node *node)
{
    return dims_elements(dims, &node->in[0]->shape);
}

const struct op op_byte_grid = {
    .name = "byte_grid",
    .infer = byte_grid_infer,
    .follow = byte_grid_follow,
    .flops = byte_grid_flops,
};

static struct value *number_at(struct graph *graph, struct value *grid, enum grid_number which)
{
    struct value *part = build_slice(graph, grid, 0, dim_constant(graph->dims, which), &dim_one, 1);
    return build_reshape(graph, part, &(struct dims){0});
}

struct byte_grid build_byte_grid(struct graph *graph, struct value *x)
{
    struct value *grid = graph_add(graph, &(struct node){.op = &op_byte_grid, NODE_INPUTS(x)});
    return (struct byte_grid){grid, number_at(graph, grid, GRID_SCALE),
                              build_cast(graph, number_at(graph, grid, GRID_ZERO), DT_U8)};
}
