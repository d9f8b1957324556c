/* dft.c: the discrete Fourier transform. */
#include "graph/ops/dft.h"

/* A transform makes about so many passes over its numbers, whatever its length. */
#define PASSES 16

static const struct dim *length_of(struct dim_table *dims, const struct node *node)
{
    return dim_max(dims, dims_from_end(&node->in[0]->shape, -2), dims_from_end(&node->shape, -2));
}

static void dft_infer(struct graph *graph, struct node *node)
{
    struct dim_table *dims = graph->dims;
    const struct value *x = node->in[0];
    const struct dim *parts = dims_from_end(&x->shape, -1);
    graph_require(graph,
                  dim_max(dims, dim_equal(dims, parts, &dim_one),
                          dim_equal(dims, parts, dim_constant(dims, 2))),
                  x, NULL, "its last axis must hold a real number, or a complex one's two parts");
    graph_require(graph, dim_less(dims, &dim_zero, dims_from_end(&x->shape, -2)), x, NULL,
                  "a transform's length must be at least 1");
    if (!require_floats(graph, node))
        return;

    const struct dim *room = dim_mul(dims, length_of(dims, node), dim_constant(dims, DFT_ROOM));
    node_set_output(graph, node, 0, x->dtype, &node->shape);
    node_set_output(graph, node, 1, DT_F64, &(struct dims){1, {room}});
}

static int dft_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims;
    return axis < node->in[input]->shape.rank - 2 ? axis : AXIS_MIXED;
}

/* The tables take as long as a row, and are filled even if there is none. */
static const struct dim *dft_flops(struct dim_table *dims, const struct node *node)
{
    const struct dim *rows = dims_product(dims, &node->shape, 0, node->shape.rank - 2);
    rows = dim_add(dims, rows, &dim_one);
    return dim_mul(dims, dim_mul(dims, rows, length_of(dims, node)), dim_constant(dims, PASSES));
}

const struct op op_dft = {
    .name = "dft",
    .most_outputs = 2,
    .attrs_bytes = sizeof(struct dft_attrs),
    .infer = dft_infer,
    .follow = dft_follow,
    .flops = dft_flops,
};

struct value *build_dft(struct graph *graph, struct value *x, const struct dim *count, int parts,
                        struct dft_attrs attrs)
{
    if (!require_axis(graph, x, 1))
        return &graph->dummy;

    struct node draft = {.op = &op_dft,
                         NODE_INPUTS(x),
                         .attrs.kernel.dft = attrs,
                         .shape = x->shape,
                         .optional_outputs = 1U << 1};
    draft.shape.at[x->shape.rank - 2] = count;
    draft.shape.at[x->shape.rank - 1] = dim_constant(graph->dims, parts);
    return graph_add(graph, &draft);
}
