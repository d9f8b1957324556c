/* window.c: the ops that slide a window over channels-last images. */
#include "graph/ops/window.h"

static bool require_image(struct graph *graph, const struct value *x)
{
    int axes = x->shape.rank - 2;
    if (axes < 1 || axes > WINDOW_MAX_AXES)
        graph_fail(graph, ST_UNSUPPORTED, "%s has rank %d, but windows need rank 3 to %d",
                   value_name(x), x->shape.rank, WINDOW_MAX_AXES + 2);
    return graph_is_ok(graph);
}

static const struct dim *plus(struct dim_table *dims, const struct dim *dim, int64_t number)
{
    return dim_add(dims, dim, dim_constant(dims, number));
}

/* By how much a window is longer than the padding on both sides. */
static int64_t overhang(const struct window_axis *along)
{
    return (int64_t)(along->taps - 1) * along->dilation + 1 - along->before - along->after;
}

/* How many windows start in the first `span` positions. */
static const struct dim *count_starts(struct dim_table *dims, const struct window_axis *along,
                                      const struct dim *span)
{
    return dim_div(dims, plus(dims, span, along->stride - 1), dim_constant(dims, along->stride));
}

static const struct dim *count_windows(struct graph *graph, const struct value *x,
                                       const struct window *window, int axis, bool rounds_up)
{
    struct dim_table *dims = graph->dims;
    const struct window_axis *along = &window->axes[axis];
    const struct dim *size = x->shape.at[1 + axis];
    if (window->padding != PADDING_EXPLICIT)
        return count_starts(dims, along, size);

    /* Rounding up never adds a window that starts after the input. */
    const struct dim *span = plus(dims, size, 1 - overhang(along));
    if (rounds_up)
        span = dim_min(dims, plus(dims, span, along->stride - 1), plus(dims, size, along->before));

    graph_require(graph, dim_less(dims, &dim_zero, span), x, NULL,
                  "with its padding, it must be at least as large as the window");
    return dim_max(dims, count_starts(dims, along, span), &dim_zero);
}

static const struct dim *count_spread(struct graph *graph, const struct value *x,
                                      const struct window_axis *along, const struct dim *size)
{
    struct dim_table *dims = graph->dims;
    const struct dim *last_start =
        dim_mul(dims, plus(dims, size, -1), dim_constant(dims, along->stride));
    const struct dim *count = plus(dims, last_start, overhang(along));

    graph_require(graph, dim_less(dims, &dim_zero, count), x, NULL,
                  "the result must be larger than its padding");
    return dim_max(dims, count, &dim_zero);
}

/* Only images are apart from each other. Input 3 is a residual, and input 4 a gate. */
static int window_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)node;
    return (input == 0 || input >= 3) && axis == 0 ? 0 : AXIS_MIXED;
}

/* conv and conv_transpose */

static void require_filters(struct graph *graph, const struct node *node)
{
    struct dim_table *dims = graph->dims;
    const struct conv_attrs *attrs = &node->attrs.kernel.conv;
    const struct value *x = node->in[0];
    const struct value *w = node->in[1];
    const struct dim *groups = dim_constant(dims, attrs->groups);
    const struct dim *filters = dims_from_end(&w->shape, -1);

    graph_require(graph, dim_constant(dims, x->shape.rank == w->shape.rank), x, w,
                  "they must have one rank");
    for (int i = 0; i < w->shape.rank - 2 && graph_is_ok(graph); i++)
        graph_require(
            graph, dim_equal(dims, w->shape.at[i], dim_constant(dims, attrs->window.axes[i].taps)),
            w, NULL, "the filters must have the window's size");

    graph_require(graph,
                  dim_equal(dims, dims_from_end(&x->shape, -1),
                            dim_mul(dims, dims_from_end(&w->shape, -2), groups)),
                  x, w, "each group must have as many channels as a filter");
    graph_require(graph,
                  dim_equal(dims, dim_mul(dims, dim_div(dims, filters, groups), groups), filters),
                  w, NULL, "each group must have as many filters");
    require_vector(graph, w, node->in[2], filters, "the bias must have one number for each filter");
}

bool conv_gate_fits(const struct value *gate, const struct value *x)
{
    struct dims shape = x->shape;
    for (int i = 1; i < shape.rank - 1; i++)
        shape.at[i] = &dim_one;
    return dims_equal(&gate->shape, &shape);
}

static void conv_infer(struct graph *graph, struct node *node)
{
    const struct window *window = &node->attrs.kernel.conv.window;
    const struct value *x = node->in[0];
    if (!require_floats(graph, node) || !require_image(graph, x))
        return;
    require_filters(graph, node);

    struct dims shape = x->shape;
    for (int i = 0; i < shape.rank - 2; i++)
        shape.at[1 + i] = node->op == &op_conv
                              ? count_windows(graph, x, window, i, false)
                              : count_spread(graph, x, &window->axes[i], shape.at[1 + i]);
    shape.at[shape.rank - 1] = dims_from_end(&node->in[1]->shape, -1);

    if (node->in[3])
        graph_require(graph, dim_constant(graph->dims, dims_equal(&shape, &node->in[3]->shape)),
                      node->in[3], NULL, "the residual must have the result's shape");
    if (node->in[4])
        graph_require(graph, dim_constant(graph->dims, conv_gate_fits(node->in[4], x)), node->in[4],
                      x, "the gate must have one number for each channel of each image");
    node_set_output(graph, node, 0, x->dtype, &shape);
}

static const struct dim *conv_flops(struct dim_table *dims, const struct node *node)
{
    const struct dims *w = &node->in[1]->shape;
    const struct dim *depth = dims_product(dims, w, 0, w->rank - 1);
    return dim_mul(dims, dims_elements(dims, &node->out[0]->shape), dim_add(dims, depth, depth));
}

/* Each position of the result gathers a patch of the input, however few filters there are. */
static const struct dim *conv_element_ops(struct dim_table *dims, const struct node *node)
{
    const struct dims *out = &node->out[0]->shape;
    const struct dims *w = &node->in[1]->shape;
    const struct dim *channels = dim_max(dims, dims_from_end(&node->in[0]->shape, -1), &dim_one);
    const struct dim *patch = dim_mul(dims, dims_product(dims, w, 0, w->rank - 2), channels);
    return dim_mul(dims, dims_product(dims, out, 0, out->rank - 1),
                   dim_add(dims, patch, dims_from_end(out, -1)));
}

const struct op op_conv = {
    .name = "conv",
    .most_inputs = 5,
    .attrs_bytes = sizeof(struct conv_attrs),
    .infer = conv_infer,
    .follow = window_follow,
    .flops = conv_flops,
    .element_ops = conv_element_ops,
    .precision.narrowing = NARROW_ALWAYS,
};

const struct op op_conv_transpose = {
    .name = "conv_transpose",
    .most_inputs = 5,
    .attrs_bytes = sizeof(struct conv_attrs),
    .infer = conv_infer,
    .follow = window_follow,
    .flops = conv_flops,
    .element_ops = conv_element_ops,
    .precision.narrowing = NARROW_ALWAYS,
};

struct value *build_conv(struct graph *graph, const struct op *op, struct value *x, struct value *w,
                         struct value *bias, struct value *residual, const struct conv_attrs *attrs)
{
    return graph_add(
        graph,
        &(struct node){.op = op, NODE_INPUTS(x, w, bias, residual), .attrs.kernel.conv = *attrs});
}

/* pool */

static void pool_infer(struct graph *graph, struct node *node)
{
    const struct pool_attrs *attrs = &node->attrs.kernel.pool;
    const struct value *x = node->in[0];
    bool picks_bytes = attrs->kind == POOL_MAX && (x->dtype == DT_I8 || x->dtype == DT_U8);
    if (!require_image(graph, x) || (!picks_bytes && !require_floats(graph, node)))
        return;

    struct dims shape = x->shape;
    for (int i = 0; i < shape.rank - 2; i++)
        shape.at[1 + i] = count_windows(graph, x, &attrs->window, i, attrs->rounds_up);
    node_set_output(graph, node, 0, x->dtype, &shape);
}

static const struct dim *pool_flops(struct dim_table *dims, const struct node *node)
{
    const struct window_axis *axes = node->attrs.kernel.pool.window.axes;
    const struct dim *flops = dims_elements(dims, &node->out[0]->shape);
    for (int i = 0; i < node->in[0]->shape.rank - 2; i++)
        flops = dim_mul(dims, flops, dim_constant(dims, axes[i].taps));
    return flops;
}

const struct op op_pool = {
    .name = "pool",
    .attrs_bytes = offsetof(struct pool_attrs, rounds_up) + sizeof(bool),
    .infer = pool_infer,
    .follow = window_follow,
    .flops = pool_flops,
    .precision.narrowing = NARROW_FOLLOWS,
};

struct value *build_pool(struct graph *graph, struct value *x, const struct pool_attrs *attrs)
{
    return graph_add(graph,
                     &(struct node){.op = &op_pool, NODE_INPUTS(x), .attrs.kernel.pool = *attrs});
}
