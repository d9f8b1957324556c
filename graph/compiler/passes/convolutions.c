/* convolutions.c: makes each convolution do as much as it can. Images are channels-last by now. */
#include <float.h>
#include <math.h>

#include "graph/compiler/passes/passes.h"

/* The convolution that gives this value, if nothing else reads it. */
static const struct node *own_conv(const struct value *value)
{
    const struct node *node = value->producer;
    bool is_conv = node && (node->op == &op_conv || node->op == &op_conv_transpose);
    return is_conv && is_used_once(value) ? node : NULL;
}

/* The same, if it has no activation yet and its result has the shape of the node that reads it. */
static const struct node *open_conv(const struct node *reader, int input)
{
    const struct value *value = reader->in[input];
    const struct node *conv = own_conv(value);
    bool is_open = conv && conv->attrs.kernel.conv.activation == ACTIVATION_NONE &&
                   dims_equal(&value->shape, &reader->out[0]->shape);
    return is_open ? conv : NULL;
}

static bool widen(int32_t *padding, const struct dim *more)
{
    if (!dim_is_constant(more) || more->low < 0 || more->low > WINDOW_MAX_SIZE - *padding)
        return false;
    *padding += (int32_t)more->low;
    return true;
}

/* Axis i of the window's image is axis order[i] of the pad's, or axis i if there is no order. */
static bool add_padding(struct dim_table *dims, const struct node *pad, const int *order,
                        struct window *window)
{
    int rank = pad->shape.rank;
    for (int i = 0; i < rank; i++) {
        int axis = order ? order[i] : i;
        if (!(pad->attrs.kernel.pad.axes >> axis & 1))
            continue;

        const struct dim *before = pad->in[2]->contents[axis];
        const struct dim *both = dim_sub(dims, pad->shape.at[axis], pad->in[0]->shape.at[axis]);
        if (i == 0 || i == rank - 1 || !widen(&window->axes[i - 1].before, before) ||
            !widen(&window->axes[i - 1].after, dim_sub(dims, both, before)))
            return false;
    }
    return true;
}

struct value *rule_fold_padding(struct graph *graph, const struct node *node,
                                const struct node *original)
{
    (void)original;
    if (node->op != &op_conv || node->attrs.kernel.conv.window.padding != PADDING_EXPLICIT)
        return NULL;

    /* A model's first layer pads the image before it is channels-last. */
    const struct node *transpose = value_producer(node->in[0], &op_transpose);
    const struct node *pad = value_producer((transpose ? transpose : node)->in[0], &op_pad);
    const int *order = transpose ? transpose->attrs.permutation : NULL;

    double fill;
    struct node draft = *node;
    if (!pad || pad->attrs.kernel.pad.mode != PAD_CONSTANT || !value_is_scalar(pad->in[1], &fill) ||
        fill != 0 || !add_padding(graph->dims, pad, order, &draft.attrs.kernel.conv.window))
        return NULL;

    draft_set_input(graph, &draft, 0,
                    order ? build_transpose(graph, pad->in[0], order) : pad->in[0]);
    return graph_add(graph, &draft);
}

static struct value *as_channel_vector(struct graph *graph, struct value *constant,
                                       const struct value *image)
{
    const struct dim *channels = dims_from_end(&image->shape, -1);
    if (!dim_is_constant(channels))
        return NULL;
    if (constant->kind != VALUE_CONSTANT || value_elements(constant) != 1)
        return as_row_vector(graph, constant, image);

    struct value *scalar = build_reshape(graph, constant, &(struct dims){0});
    return build_expand(graph, scalar, &(struct dims){1, {channels}});
}

static bool is_constant_or_absent(const struct value *value)
{
    return !value || value->kind == VALUE_CONSTANT;
}

/* Whether one of the weights for that channel of the result is at least `least` from 0. */
static bool filter_reaches(const struct value *filters, int64_t channel, double least)
{
    struct tensor w = value_tensor(filters);
    int64_t count = shape_elements(&w.shape);
    for (int64_t i = channel; i < count; i += w.shape.dims[w.shape.rank - 1])
        if (fabs(element_load_double(w.data, w.dtype, tensor_offset(&w, w.shape.rank, i))) >= least)
            return true;
    return false;
}

/* A filter keeps its precision while its largest weight is a normal number. */
static bool loses_a_filter(const struct value *filters, const struct value *scaled,
                           const struct value *scales)
{
    static const double least_normal[DT_COUNT] = {
        [DT_BF16] = FLT_MIN, [DT_F16] = 0x1p-14, [DT_F32] = FLT_MIN, [DT_F64] = DBL_MIN};
    struct tensor vector = value_tensor(scales);
    for (int64_t i = 0; value_elements(filters) > 0 && i < vector.shape.dims[0]; i++)
        if (!filter_reaches(scaled, i, least_normal[scaled->dtype]) &&
            filter_reaches(filters, i, DBL_TRUE_MIN) &&
            element_load_double(vector.data, vector.dtype, i * vector.strides[0]) != 0)
            return true;
    return false;
}

/* It is no constant if folding has used up its allowance. */
static bool is_finite_constant(const struct value *value)
{
    return value->kind == VALUE_CONSTANT && is_bounded_by(value, DBL_MAX);
}

/* A shift moves into the bias, and a scale into the filters too. */
static struct value *fold_into(struct graph *graph, const struct node *conv, enum function function,
                               struct value *vector)
{
    struct node draft = *conv;
    bool scales = function == FN_MUL || function == FN_DIV;
    if (!is_constant_or_absent(conv->in[2]) ||
        (scales && (conv->in[3] || conv->in[1]->kind != VALUE_CONSTANT)))
        return NULL;

    if (scales) {
        draft_set_input(graph, &draft, 1, build_binary(graph, function, conv->in[1], vector));
        if (!is_finite_constant(draft.in[1]) || loses_a_filter(conv->in[1], draft.in[1], vector))
            return NULL;
    }
    if (conv->in[2] || !scales) {
        struct value *bias = conv->in[2] ? conv->in[2] : graph_scalar(graph, vector->dtype, 0);
        draft_set_input(graph, &draft, 2, build_binary(graph, function, bias, vector));
    }
    if (draft.in[2] && !is_finite_constant(draft.in[2]))
        return NULL;

    if (draft.in[1] != conv->in[1])
        value_discard(conv->in[1]);
    return graph_add(graph, &draft);
}

struct value *rule_fold_channel_constants(struct graph *graph, const struct node *node,
                                          const struct node *original)
{
    (void)original;
    if (node->op != &op_elementwise)
        return NULL;

    enum function function = node->attrs.kernel.function;
    int sides = function == FN_ADD || function == FN_MUL   ? 2
                : function == FN_SUB || function == FN_DIV ? 1
                                                           : 0;
    for (int i = 0; i < sides; i++) {
        const struct node *conv = open_conv(node, i);
        struct value *vector = conv ? as_channel_vector(graph, node->in[1 - i], node->in[i]) : NULL;
        if (vector)
            return fold_into(graph, conv, function, vector);
    }
    return NULL;
}

struct value *rule_fuse_conv_residual(struct graph *graph, const struct node *node,
                                      const struct node *original)
{
    (void)original;
    for (int i = 0; i < 2 && value_function(node->out[0], FN_ADD); i++) {
        const struct node *conv = open_conv(node, i);
        if (!conv || conv->in[3] || !dims_equal(&node->in[1 - i]->shape, &node->in[i]->shape))
            continue;

        struct node draft = *conv;
        draft_set_input(graph, &draft, 3, node->in[1 - i]);
        return graph_add(graph, &draft);
    }
    return NULL;
}

/* Bounds what the convolution gives on one side, if it is still a clamp then. */
static bool add_bound(struct conv_attrs *attrs, enum function function, double bound)
{
    if (attrs->activation == ACTIVATION_HARD_SWISH || isnan(bound))
        return false;

    if (attrs->activation != ACTIVATION_CLAMP) {
        attrs->low = attrs->activation == ACTIVATION_RELU ? 0 : -INFINITY;
        attrs->high = INFINITY;
        attrs->activation = ACTIVATION_CLAMP;
    }
    if (function == FN_MAX)
        attrs->low = fmax(attrs->low, bound);
    else
        attrs->high = fmin(attrs->high, bound);
    return attrs->low <= attrs->high;
}

static struct value *fuse_bound(struct graph *graph, const struct node *node)
{
    for (int i = 0; i < 2; i++) {
        double bound;
        const struct node *conv = own_conv(node->in[i]);
        if (!conv || !value_is_scalar(node->in[1 - i], &bound) ||
            !dims_equal(&node->in[i]->shape, &node->out[0]->shape))
            continue;

        struct node draft = *conv;
        if (add_bound(&draft.attrs.kernel.conv, node->attrs.kernel.function, bound))
            return graph_add(graph, &draft);
    }
    return NULL;
}

struct value *rule_fuse_conv_activation(struct graph *graph, const struct node *node,
                                        const struct node *original)
{
    (void)original;
    const struct value *result = node->out[0];
    if (value_function(result, FN_MAX) || value_function(result, FN_MIN))
        return fuse_bound(graph, node);

    enum activation activation = value_function(result, FN_RELU)         ? ACTIVATION_RELU
                                 : value_function(result, FN_HARD_SWISH) ? ACTIVATION_HARD_SWISH
                                                                         : ACTIVATION_NONE;
    if (activation == ACTIVATION_NONE || !open_conv(node, 0))
        return NULL;

    struct node draft = *node->in[0]->producer;
    draft.attrs.kernel.conv.activation = activation;
    return graph_add(graph, &draft);
}
