#include "graph/ops/bit_cast.h"

#include "graph/ir/build.h"

static bool is_number(enum dtype dtype)
{
    return dtype_is_float(dtype) || dtype_is_integer(dtype);
}

static void bit_cast_infer(struct graph *graph, struct node *node)
{
    const struct value *x = node->in[0];
    if (!is_number(node->dtype) || !(is_number(x->dtype) || x->dtype == DT_BOOL) ||
        dtype_size(x->dtype) != dtype_size(node->dtype))
        graph_fail(graph, ST_INVALID, "%s is %s, whose bits are not those of %s", value_name(x),
                   dtype_name(x->dtype), dtype_name(node->dtype));
    node_set_output(graph, node, 0, node->dtype, &x->shape);
}

const struct op op_bit_cast = {
    .name = "bit_cast",
    .infer = bit_cast_infer,
    .follow = follow_from_end,
    .precision.narrowing = NARROW_AS_WRITTEN,
};

/* A truth is 0 or 1, whatever bits it is made of. */
struct value *build_bit_cast(struct graph *graph, struct value *x, enum dtype dtype)
{
    struct node draft = {
        .op = &op_bit_cast, NODE_INPUTS(x), .dtype = dtype == DT_BOOL ? DT_U8 : dtype};
    return build_cast(graph, graph_add(graph, &draft), dtype);
}
