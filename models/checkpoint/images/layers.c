/* layers.c: the layers of architecture.h. */
#include <inttypes.h>
#include <string.h>

#include "models/checkpoint/images/architecture.h"

#define USUAL_LAYER_COUNT 12

/* CLIP's GELU is x * sigmoid(x * this). */
#define QUICK_GELU_SLOPE 1.702

/* Convolutions */

/* As [height,width,inputs,outputs]. Its window has the taps, and nothing else yet. */
static struct value *load_filters(struct network *network, const char *name, struct window *window)
{
    struct value *stored = load_weight(network, name, "weight");
    for (int axis = 0; axis < 2; axis++) {
        int64_t taps = dims_from_end(&stored->shape, axis - 2)->low;
        if (stored->shape.rank != 4 || taps < 1 || taps > MAX_IMAGE_SIDE)
            return graph_fail(network->graph, ST_INVALID,
                              "its weight is %s, and not a convolution's",
                              dims_text(&stored->shape).text);
        window->axes[axis].taps = (int32_t)taps;
    }
    return build_transpose(network->graph, stored, (const int[]){2, 3, 1, 0});
}

static struct value *convolve(struct network *network, struct value *x, struct value *filters,
                              const char *name, bool has_bias, struct window window)
{
    struct value *bias = has_bias ? load_weight(network, name, "bias") : NULL;
    return build_conv(network->graph, &op_conv, x, filters, bias, NULL,
                      &(struct conv_attrs){.window = window, .groups = 1});
}

struct value *layer_conv(struct network *network, struct value *x, const char *name, bool has_bias,
                         int32_t stride, int32_t dilation)
{
    struct window window = {0};
    struct value *filters = load_filters(network, name, &window);
    for (struct window_axis *axis = window.axes; axis < window.axes + 2; axis++) {
        int32_t padding = axis->taps / 2 * dilation;
        *axis = (struct window_axis){axis->taps, stride, padding ? dilation : 1, padding, padding};
    }
    return convolve(network, x, filters, name, has_bias, window);
}

struct value *layer_patches(struct network *network, struct value *pixels, const char *name,
                            bool has_bias)
{
    if (value_elements(pixels) < 0)
        return graph_fail(network->graph, ST_UNSUPPORTED,
                          "the image processor gives each image a size of its own, and this model "
                          "needs one size; give it a 'size' with a height and a width, or a crop");

    struct window window = {0};
    struct value *filters = load_filters(network, name, &window);
    for (struct window_axis *axis = window.axes; axis < window.axes + 2; axis++)
        *axis = (struct window_axis){axis->taps, .stride = axis->taps, .dilation = 1};
    return convolve(network, pixels, filters, name, has_bias, window);
}

struct value *map_as_tokens(struct graph *graph, struct value *map)
{
    const struct dims *shape = &map->shape;
    const struct dim *count =
        dim_mul(graph->dims, dims_from_end(shape, -3), dims_from_end(shape, -2));
    return build_reshape(graph, map,
                         &(struct dims){3, {&dim_one, count, dims_from_end(shape, -1)}});
}

struct value *prepend_token(struct graph *graph, struct value *token, struct value *tokens)
{
    const struct dim *width = dims_from_end(&token->shape, -1);
    token = build_reshape(graph, token, &(struct dims){3, {&dim_one, &dim_one, width}});
    return build_concat(graph, (struct value *[]){token, tokens}, 2, 1);
}

struct value *add_patch_positions(struct graph *graph, struct value *tokens, struct value *table)
{
    int64_t count = dims_from_end(&tokens->shape, -2)->low;
    int64_t positions = dims_from_end(&table->shape, -2)->low;
    if (count != positions)
        return graph_fail(graph, ST_INVALID,
                          "the image processor's size makes %" PRId64
                          " tokens, and the model has %" PRId64 " positions",
                          count, positions);
    return build_binary(graph, FN_ADD, tokens, table);
}

/* Transformers */

struct value *attend_by_heads(struct network *network, struct value *const qkv[3], int64_t heads,
                              enum causal causal)
{
    /* The queries come last, since the result has their length. */
    struct network view = *network;
    struct value *split[3];
    for (int i = 2; i >= 0; i--) {
        view.length = dims_from_end(&qkv[i]->shape, -2);
        split[i] = as_heads(&view, qkv[i], heads);
    }

    struct attention_attrs attrs = ATTENTION_OVER_ALL;
    attrs.causal = causal;
    return attend(&view, split, NULL, attrs);
}

int64_t pre_norm_heads(const struct network *network, const struct pre_norm_stack *stack)
{
    return setting_size(network->config, "num_attention_heads", stack->heads);
}

struct value *pre_norm_normalize(struct network *network, const struct pre_norm_stack *stack,
                                 struct value *x, const char *name)
{
    return layer_norm(network, x, name, WITH_BIAS,
                      setting_real(network->config, "layer_norm_eps", stack->epsilon));
}

/* x * sigmoid(x * slope) */
static struct value *swish(struct graph *graph, struct value *x, double slope)
{
    return build_binary(graph, FN_MUL, x,
                        build_unary(graph, FN_SIGMOID, scaled_by(graph, x, slope)));
}

struct value *pre_norm_mlp(struct network *network, const struct pre_norm_stack *stack,
                           struct value *x)
{
    struct graph *graph = network->graph;
    const char *activation = setting_string(network->config, "hidden_act", stack->activation);
    x = layer_dense(network, x, stack->up, WITH_BIAS);
    if (stack->is_gated)
        x = build_binary(graph, FN_MUL, swish(graph, part_of(graph, x, 0, 2), 1),
                         part_of(graph, x, 1, 2));
    else if (strcmp(activation, "quick_gelu") == 0)
        x = swish(graph, x, QUICK_GELU_SLOPE);
    else
        x = layer_activation(network, x, "hidden_act", activation);
    return layer_dense(network, x, stack->down, WITH_BIAS);
}

static struct value *add_block(struct network *network, struct value *x, struct value *block,
                               const char *scale)
{
    if (scale)
        block = build_binary(network->graph, FN_MUL, block, load_weight(network, scale, "lambda1"));
    return sum_of(network, block, x);
}

static struct value *run_layer(struct network *network, const struct pre_norm_stack *stack,
                               struct value *x, struct stack_use use)
{
    struct graph *graph = network->graph;
    struct value *queries = pre_norm_normalize(network, stack, x, stack->attention_norm);
    struct value *keys =
        use.key_count ? build_slice(graph, queries, 1, &dim_zero, use.key_count, 1) : queries;
    if (use.only_token) {
        queries = build_slice(graph, queries, 1, use.only_token, &dim_one, 1);
        x = build_slice(graph, x, 1, use.only_token, &dim_one, 1);
    }

    bool has_bias = setting_bool(network->config, "qkv_bias", true);
    struct value *qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] = layer_dense(network, i == 0 ? queries : keys, stack->projections[i], has_bias);

    struct value *y = attend_by_heads(network, qkv, pre_norm_heads(network, stack), use.causal);
    y = layer_dense(network, y, stack->attention_output, WITH_BIAS);
    x = add_block(network, x, y, stack->attention_scale);

    y = pre_norm_mlp(network, stack, pre_norm_normalize(network, stack, x, stack->mlp_norm));
    return add_block(network, x, y, stack->mlp_scale);
}

struct value *run_pre_norm_stack(struct network *network, const struct pre_norm_stack *stack,
                                 struct value *x, struct stack_use use)
{
    int64_t count = setting_size(network->config, "num_hidden_layers", USUAL_LAYER_COUNT);
    struct stack_use inner = {.causal = use.causal, .key_count = use.key_count};
    for (int i = 0; i < count && graph_is_ok(network->graph); i++) {
        enter_encoder(network, graph_text(network->graph, "%s%d.", stack->layers, i));
        x = run_layer(network, stack, x, i + 1 < count ? inner : use);
    }
    enter_encoder(network, "");
    return x;
}
