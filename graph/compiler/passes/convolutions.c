/* convolutions.c: makes each convolution do as much as it can. Images are channels-last by now. */
#include <float.h>
#include <math.h>

#include "base/macros.h"
#include "graph/compiler/passes/passes.h"
#include "graph/ops/window.h"

static const struct node *conv_of(const struct value *value)
{
    const struct node *node = value->producer;
    return node && (node->op == &op_conv || node->op == &op_conv_transpose) ? node : NULL;
}

/* The convolution that gives this value, if nothing else reads it. */
static const struct node *own_conv(const struct value *value)
{
    return is_used_once(value) ? conv_of(value) : NULL;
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

/* `conv` gives input i of the sum, or is NULL. */
static struct value *take_residual(struct graph *graph, const struct node *sum, int i,
                                   const struct node *conv, enum residual_place place)
{
    if (!conv || conv->in[3] || !dims_equal(&sum->in[1 - i]->shape, &sum->in[i]->shape))
        return NULL;

    struct node draft = *conv;
    draft.attrs.kernel.conv.residual_place = place;
    draft_set_input(graph, &draft, 3, sum->in[1 - i]);
    return graph_add(graph, &draft);
}

/* A convolution with no activation comes first, since it can still take one that follows. */
struct value *rule_fuse_conv_residual(struct graph *graph, const struct node *node,
                                      const struct node *original)
{
    (void)original;
    if (!value_function(node->out[0], FN_ADD))
        return NULL;

    struct value *fused = NULL;
    for (int i = 0; i < 2 && !fused; i++)
        fused = take_residual(graph, node, i, open_conv(node, i), RESIDUAL_INSIDE);
    for (int i = 0; i < 2 && !fused; i++)
        fused = take_residual(graph, node, i, own_conv(node->in[i]), RESIDUAL_OUTSIDE);
    return fused;
}

/* Bounds what the convolution gives on one side, if it is still a clamp then. */
static bool add_bound(struct conv_attrs *attrs, enum function function, double bound)
{
    bool clamps = attrs->activation == ACTIVATION_NONE || attrs->activation == ACTIVATION_RELU ||
                  attrs->activation == ACTIVATION_CLAMP;
    if (!clamps || attrs->residual_place == RESIDUAL_OUTSIDE || isnan(bound))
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

/* The node that applies the function to give this value, if nothing else reads that. */
static const struct node *own_function(const struct value *value, enum function function)
{
    return is_used_once(value) ? value_function(value, function) : NULL;
}

/* Whether the value is min(x, 0) times a constant, which becomes `slope`. */
static bool is_leak(struct value *value, const struct value *x, float *slope)
{
    const struct node *product = own_function(value, FN_MUL);
    for (int i = 0; product && i < 2; i++) {
        double factor, zero;
        const struct node *below = own_function(product->in[i], FN_MIN);
        if (below && below->in[0] == x && value_is_scalar(below->in[1], &zero) && zero == 0 &&
            value_is_scalar(product->in[1 - i], &factor) && fabs(factor) <= FLT_MAX) {
            *slope = (float)factor;
            return *slope == factor;
        }
    }
    return false;
}

/* SiLU and leaky ReLU are each spelled with two readings of x. Returns x if the node is one. */
static const struct value *match_formula(const struct node *node, enum activation *activation,
                                         float *slope)
{
    for (int i = 0; i < 2 && value_function(node->out[0], FN_MUL); i++) {
        const struct node *sigmoid = own_function(node->in[i], FN_SIGMOID);
        if (sigmoid && sigmoid->in[0] == node->in[1 - i]) {
            *activation = ACTIVATION_SILU;
            return sigmoid->in[0];
        }
    }

    for (int i = 0; i < 2 && value_function(node->out[0], FN_ADD); i++) {
        const struct node *relu = own_function(node->in[i], FN_RELU);
        if (relu && is_leak(node->in[1 - i], relu->in[0], slope)) {
            *activation = ACTIVATION_LEAKY_RELU;
            return relu->in[0];
        }
    }
    return NULL;
}

/* Returns x if the node is an activation of it, and nothing else reads x. */
static const struct value *match_activation(const struct node *node, enum activation *activation,
                                            float *slope)
{
    static const struct {
        enum function function;
        enum activation activation;
    } functions[] = {{FN_RELU, ACTIVATION_RELU},
                     {FN_HARD_SWISH, ACTIVATION_HARD_SWISH},
                     {FN_SIGMOID, ACTIVATION_SIGMOID}};

    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        if (value_function(node->out[0], functions[i].function)) {
            *activation = functions[i].activation;
            return is_used_once(node->in[0]) ? node->in[0] : NULL;
        }
    }

    const struct value *x = match_formula(node, activation, slope);
    return x && x->uses <= 2 ? x : NULL;
}

struct value *rule_fuse_conv_activation(struct graph *graph, const struct node *node,
                                        const struct node *original)
{
    (void)original;
    const struct value *result = node->out[0];
    if (value_function(result, FN_MAX) || value_function(result, FN_MIN))
        return fuse_bound(graph, node);

    enum activation activation;
    float slope = 0;
    const struct value *x = match_activation(node, &activation, &slope);
    const struct node *conv = x ? conv_of(x) : NULL;
    if (!conv || conv->attrs.kernel.conv.activation != ACTIVATION_NONE ||
        !dims_equal(&x->shape, &result->shape))
        return NULL;

    struct node draft = *conv;
    draft.attrs.kernel.conv.activation = activation;
    draft.attrs.kernel.conv.slope = slope;
    return graph_add(graph, &draft);
}

/* With more taps or groups, gating each patch would cost more than the step that it saves. */
static bool is_pointwise(const struct node *conv)
{
    const struct conv_attrs *attrs = &conv->attrs.kernel.conv;
    bool has_one_tap = true;
    for (int i = 0; i < conv->in[0]->shape.rank - 2; i++)
        has_one_tap &= attrs->window.axes[i].taps == 1;
    return has_one_tap && attrs->groups == 1;
}

/* Squeeze-and-excitation ends by scaling each channel of each image, for a conv to read. */
struct value *rule_fuse_conv_gate(struct graph *graph, const struct node *node,
                                  const struct node *original)
{
    (void)original;
    if (node->op != &op_conv || node->in[4] || !is_pointwise(node))
        return NULL;

    const struct node *product = own_function(node->in[0], FN_MUL);
    for (int i = 0; product && i < 2; i++) {
        struct value *x = product->in[i], *gate = product->in[1 - i];
        if (!dims_equal(&x->shape, &node->in[0]->shape) || !conv_gate_fits(gate, x))
            continue;

        struct node draft = *node;
        draft_set_input(graph, &draft, 0, x);
        draft_set_input(graph, &draft, 4, gate);
        return graph_add(graph, &draft);
    }
    return NULL;
}
