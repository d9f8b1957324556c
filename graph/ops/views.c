/* views.c: the ops that only look at their input in another way. */
#include "graph/ir/build.h"

static struct value *input_if_same_shape(const struct node *node)
{
    return dims_equal(&node->in[0]->shape, &node->out[0]->shape) ? node->in[0] : NULL;
}

/* transpose */

static void transpose_infer(struct graph *graph, struct node *node)
{
    const struct value *x = node->in[0];
    struct dims shape = {.rank = x->shape.rank};

    unsigned seen = 0;
    for (int i = 0; i < shape.rank; i++) {
        int from = node->attrs.permutation[i];
        if (!require_axis(graph, x, from))
            return;
        if (seen >> from & 1)
            graph_fail(graph, ST_INVALID, "the permutation names axis %d twice", from);
        seen |= 1U << from;
        shape.at[i] = x->shape.at[from];
    }
    node_set_output(graph, node, 0, x->dtype, &shape);
}

static int transpose_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)input;
    int to = 0;
    while (node->attrs.permutation[to] != axis)
        to++;
    return to;
}

static struct value *transpose_simplify(struct graph *graph, const struct node *node)
{
    const int *permutation = node->attrs.permutation;
    int rank = node->in[0]->shape.rank;

    const struct node *inner = value_producer(node->in[0], &op_transpose);
    if (inner) {
        int both[MAX_RANK] = {0};
        for (int i = 0; i < rank; i++)
            both[i] = inner->attrs.permutation[permutation[i]];
        return build_transpose(graph, inner->in[0], both);
    }

    for (int i = 0; i < rank; i++)
        if (permutation[i] != i)
            return NULL;
    return node->in[0];
}

static bool transpose_view(struct dim_table *dims, const struct node *node,
                           const struct view *input, struct view *out)
{
    (void)dims;
    *out = (struct view){.shape = node->out[0]->shape, .offset = input->offset};
    for (int i = 0; i < out->shape.rank; i++)
        out->strides[i] = input->strides[node->attrs.permutation[i]];
    return true;
}

const struct op op_transpose = {
    .name = "transpose",
    .attrs_bytes = sizeof(int[MAX_RANK]),
    .infer = transpose_infer,
    .follow = transpose_follow,
    .simplify = transpose_simplify,
    .view = transpose_view,
};

struct value *build_transpose(struct graph *graph, struct value *x, const int *permutation)
{
    struct node draft = {.op = &op_transpose, NODE_INPUTS(x), .attrs.permutation = {0}};
    for (int i = 0; i < x->shape.rank; i++)
        draft.attrs.permutation[i] = permutation[i];
    return graph_add(graph, &draft);
}

struct value *build_swap_axes(struct graph *graph, struct value *x, int a, int b)
{
    if (!require_axis(graph, x, a) || !require_axis(graph, x, b))
        return &graph->dummy;

    int permutation[MAX_RANK];
    for (int i = 0; i < MAX_RANK; i++)
        permutation[i] = i == a ? b : i == b ? a : i;
    return build_transpose(graph, x, permutation);
}

/* reshape */

static void require_sizes(struct graph *graph, const struct node *node, const struct value *target)
{
    for (int i = 0; i < node->shape.rank; i++)
        graph_require(graph, dim_less_equal(graph->dims, &dim_zero, node->shape.at[i]), node->in[0],
                      target, "no dimension may be negative");
}

static void reshape_infer(struct graph *graph, struct node *node)
{
    struct dim_table *dims = graph->dims;
    const struct value *x = node->in[0];
    const struct value target = {.name = "its new shape", .shape = node->shape};

    require_sizes(graph, node, &target);
    graph_require(
        graph, dim_equal(dims, dims_elements(dims, &x->shape), dims_elements(dims, &node->shape)),
        x, &target, "they must hold as many elements");
    node_set_output(graph, node, 0, x->dtype, &node->shape);
}

/* An axis lives on in the one that starts where it does, which may be longer or shorter. */
static int reshape_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    const struct dims *from = &node->in[input]->shape;
    if (from->at[axis] == &dim_one)
        return AXIS_MIXED;

    const struct dim *before = dims_product(dims, from, 0, axis);
    for (int to = 0; to < node->shape.rank; to++)
        if (node->shape.at[to] != &dim_one && dims_product(dims, &node->shape, 0, to) == before)
            return to;
    return AXIS_MIXED;
}

static bool share_matrix_shape(const struct dims *a, const struct dims *b)
{
    return a->rank >= 2 && b->rank >= 2 && dims_from_end(a, -1) == dims_from_end(b, -1) &&
           dims_from_end(a, -2) == dims_from_end(b, -2);
}

/* Exporters transpose a stack of matrices by flattening the stack first. The flat form would need
 * a copy, so: reshape(swap(reshape(x))) is reshape(swap(x)). */
static struct value *swap_without_flattening(struct graph *graph, const struct node *node)
{
    const struct node *swap = value_producer(node->in[0], &op_transpose);
    const struct node *flatten = swap ? value_producer(swap->in[0], &op_reshape) : NULL;
    if (!flatten || !share_matrix_shape(&flatten->in[0]->shape, &flatten->shape))
        return NULL;

    int rank = flatten->shape.rank;
    for (int i = 0; i < rank - 2; i++)
        if (swap->attrs.permutation[i] != i)
            return NULL;

    struct value *x = flatten->in[0];
    struct value *swapped = build_swap_axes(graph, x, x->shape.rank - 2, x->shape.rank - 1);
    return build_reshape(graph, swapped, &node->shape);
}

static struct value *reshape_simplify(struct graph *graph, const struct node *node)
{
    const struct node *inner = value_producer(node->in[0], &op_reshape);
    if (inner)
        return build_reshape(graph, inner->in[0], &node->shape);

    struct value *same = input_if_same_shape(node);
    return same ? same : swap_without_flattening(graph, node);
}

static bool reshape_view(struct dim_table *dims, const struct node *node, const struct view *input,
                         struct view *out)
{
    return view_reshape(dims, input, &node->shape, out);
}

const struct op op_reshape = {
    .name = "reshape",
    .infer = reshape_infer,
    .follow = reshape_follow,
    .simplify = reshape_simplify,
    .view = reshape_view,
};

struct value *build_reshape(struct graph *graph, struct value *x, const struct dims *shape)
{
    return graph_add(graph, &(struct node){.op = &op_reshape, NODE_INPUTS(x), .shape = *shape});
}

/* expand */

static void expand_infer(struct graph *graph, struct node *node)
{
    const struct value *x = node->in[0];
    const struct value target = {.name = "the shape to expand to", .shape = node->shape};

    require_sizes(graph, node, &target);
    struct dims shape = broadcast_dims(graph, &x->shape, &node->shape, x, &target);
    node_set_output(graph, node, 0, x->dtype, &shape);
}

static struct value *expand_simplify(struct graph *graph, const struct node *node)
{
    const struct node *inner = value_producer(node->in[0], &op_expand);
    if (inner)
        return build_expand(graph, inner->in[0], &node->out[0]->shape);
    return input_if_same_shape(node);
}

static bool expand_view(struct dim_table *dims, const struct node *node, const struct view *input,
                        struct view *out)
{
    *out = view_broadcast(dims, input, &node->out[0]->shape);
    return true;
}

const struct op op_expand = {
    .name = "expand",
    .infer = expand_infer,
    .follow = follow_from_end,
    .simplify = expand_simplify,
    .view = expand_view,
    .broadcasts = true,
};

struct value *build_expand(struct graph *graph, struct value *x, const struct dims *shape)
{
    return graph_add(graph, &(struct node){.op = &op_expand, NODE_INPUTS(x), .shape = *shape});
}

/* slice(x, start): the start is an input so that passes see which sizes it depends on. */

static void slice_infer(struct graph *graph, struct node *node)
{
    node_set_output(graph, node, 0, node->in[0]->dtype, &node->shape);
}

static int slice_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)input;
    return axis == node->attrs.slice.axis ? AXIS_MIXED : axis;
}

static struct value *slice_simplify(struct graph *graph, const struct node *node)
{
    (void)graph;
    return node->attrs.slice.step == 1 ? input_if_same_shape(node) : NULL;
}

static bool slice_view(struct dim_table *dims, const struct node *node, const struct view *input,
                       struct view *out)
{
    const struct dim *stride = input->strides[node->attrs.slice.axis];

    *out = *input;
    out->shape = node->shape;
    out->offset = dim_add(dims, input->offset, dim_mul(dims, node->in[1]->contents[0], stride));
    out->strides[node->attrs.slice.axis] =
        dim_mul(dims, stride, dim_constant(dims, node->attrs.slice.step));
    return true;
}

const struct op op_slice = {
    .name = "slice",
    .attrs_bytes = sizeof(int64_t[2]),
    .infer = slice_infer,
    .follow = slice_follow,
    .simplify = slice_simplify,
    .view = slice_view,
};

struct value *build_slice(struct graph *graph, struct value *x, int axis, const struct dim *start,
                          const struct dim *count, int64_t step)
{
    if (!require_axis(graph, x, axis))
        return &graph->dummy;

    struct node draft = {
        .op = &op_slice,
        NODE_INPUTS(x, graph_size(graph, start)),
        .attrs.slice = {axis, count->high <= 1 ? 1 : step},
        .shape = x->shape,
    };
    draft.shape.at[axis] = count;
    return graph_add(graph, &draft);
}
