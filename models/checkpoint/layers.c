/* layers.c: the layers of architecture.h, but for attention. */
#include <string.h>

#include "base/macros.h"
#include "models/checkpoint/architecture.h"
#include "models/text/draft.h"

void enter_encoder(struct network *network, const char *part)
{
    network->prefix = graph_text(network->graph, "%s%s", network->base, part);
}

void enter_layer(struct network *network, int layer)
{
    enter_encoder(network,
                  graph_text(network->graph, "%s%d.", network->architecture->layers, layer));
}

void enter_head(struct network *network)
{
    network->prefix = "";
}

/* transformers takes the common name for the architecture's own, and prefers it. */
static int64_t read_size(const struct settings *config, const char *common_key, const char *own_key)
{
    bool has_common = !own_key || setting_json(config, common_key);
    return setting_count(config, has_common ? common_key : own_key, REQUIRED);
}

int64_t layer_count(const struct network *network)
{
    return read_size(network->config, "num_hidden_layers", network->architecture->layer_count_key);
}

int64_t head_count(const struct network *network)
{
    return read_size(network->config, "num_attention_heads", network->architecture->head_count_key);
}

static const char *full_name(struct network *network, const char *name, const char *part)
{
    return graph_text(network->graph, "%s%s%s%s", network->prefix, name, part ? "." : "",
                      part ? part : "");
}

bool has_weight(struct network *network, const char *name, const char *part)
{
    return weights_has(network->weights, full_name(network, name, part));
}

struct value *load_as_stored(struct network *network, const char *name, const char *part)
{
    struct graph *graph = network->graph;
    if (!graph_is_ok(graph))
        return &graph->dummy;

    graph->scope = NULL;
    const char *tensor = full_name(network, name, part);
    struct value *stored = weights_load(network->weights, graph, tensor);

    /* The nodes that follow belong to this layer. */
    graph->scope = graph_text(graph, "%s%s", network->prefix, name);
    struct value *value = build_cast(graph, stored, DT_F32);
    if (value != stored && value->kind == VALUE_CONSTANT)
        value_discard(stored);
    value->name = tensor;
    return value;
}

struct value *load_weight(struct network *network, const char *name, const char *part)
{
    struct value *value = load_as_stored(network, name, part);
    graph_widen(network->graph, value);
    return value;
}

struct value *load_optional(struct network *network, const char *name, const char *part)
{
    return has_weight(network, name, part) ? load_weight(network, name, part) : NULL;
}

struct value *load_matrix(struct network *network, const char *name)
{
    return build_swap_axes(network->graph, load_as_stored(network, name, "weight"), 0, 1);
}

struct value *layer_embedding(struct network *network, struct value *indices, const char *name)
{
    return build_gather(network->graph, &op_gather, load_as_stored(network, name, "weight"),
                        indices, 0);
}

struct value *layer_dense(struct network *network, struct value *x, const char *name, bool has_bias)
{
    struct graph *graph = network->graph;
    struct value *weight = load_matrix(network, name);
    struct value *bias = has_bias ? load_optional(network, name, "bias") : NULL;
    return build_product(graph, &op_matmul, x, weight, bias, FN_COPY);
}

struct value *layer_norm(struct network *network, struct value *x, const char *name, bool has_bias,
                         double epsilon)
{
    /* The first BERT checkpoints kept TensorFlow's names. */
    bool is_old = has_weight(network, name, "gamma");
    struct value *scale = load_weight(network, name, is_old ? "gamma" : "weight");
    struct value *bias = has_bias ? load_optional(network, name, is_old ? "beta" : "bias") : NULL;
    return build_layer_norm(network->graph, x, scale, bias, NULL, epsilon);
}

struct value *layer_activation(struct network *network, struct value *x, const char *key,
                               const char *fallback)
{
    static const struct {
        const char *name;
        enum function function;
        bool gates; /* the result is x times the function */
    } activations[] = {
        {"gelu", FN_GELU, false},
        {"gelu_python", FN_GELU, false},
        {"gelu_new", FN_GELU_TANH, false},
        {"gelu_fast", FN_GELU_TANH, false},
        {"gelu_pytorch_tanh", FN_GELU_TANH, false},
        {"gelu_python_tanh", FN_GELU_TANH, false},
        {"gelu_accurate", FN_GELU_TANH, false},
        {"relu", FN_RELU, false},
        {"tanh", FN_TANH, false},
        {"silu", FN_SIGMOID, true},
        {"swish", FN_SIGMOID, true},
    };

    const char *name = setting_string(network->config, key, fallback);
    for (size_t i = 0; i < COUNT_OF(activations); i++) {
        if (strcmp(activations[i].name, name) == 0) {
            enum function function = activations[i].function;
            if (function == FN_GELU && network->approximates_gelu)
                function = FN_GELU_TANH;
            struct value *y = build_unary(network->graph, function, x);
            return activations[i].gates ? build_binary(network->graph, FN_MUL, x, y) : y;
        }
    }
    setting_refuse(network->config, key);
    return x;
}

/* The weight that an earlier layer has loaded, or else a fresh one. */
static struct value *share_weight(struct network *network, const char *name)
{
    const char *tensor = full_name(network, name, "weight");
    for (size_t i = 0; i < network->graph->source_count; i++) {
        struct value *source = network->graph->sources[i];
        if (source->blob && source->name && strcmp(source->name, tensor) == 0)
            return source;
    }
    return load_as_stored(network, name, "weight");
}

/* x times the transpose of a table. A product packs a copy of its second factor if that is a
 * weight, but reads its first where it lies. */
static struct value *multiply_unpacked(struct graph *graph, struct value *x, struct value *table,
                                       struct value *bias)
{
    struct value *y =
        build_product(graph, &op_matmul, table, build_swap_axes(graph, x, 1, 2), NULL, FN_COPY);
    y = build_swap_axes(graph, y, 1, 2);
    return bias ? build_binary(graph, FN_ADD, y, bias) : y;
}

/* As in transformers, a file's own weight and bias count before those that they are tied to. */
struct value *layer_vocabulary(struct network *network, struct value *x,
                               const struct vocabulary_layer *layer, bool has_bias)
{
    struct graph *graph = network->graph;
    enter_head(network);
    bool ties_bias = layer->bias && !has_weight(network, layer->name, "bias");
    struct value *bias =
        has_bias ? load_optional(network, ties_bias ? layer->bias : layer->name, "bias") : NULL;

    bool is_tied = setting_bool(network->config, "tie_word_embeddings", true) &&
                   !has_weight(network, layer->name, "weight");
    if (is_tied)
        enter_encoder(network, "");
    struct value *rows = share_weight(network, is_tied ? layer->table : layer->name);

    /* A copy of the encoder's table pays only if all of a text's tokens are multiplied by it. */
    graph->scope = layer->name;
    if (is_tied && dims_from_end(&x->shape, -2) != network->length)
        return multiply_unpacked(graph, x, rows, bias);
    return build_product(graph, &op_matmul, x, build_swap_axes(graph, rows, 0, 1), bias, FN_COPY);
}

struct value *sum_of(struct network *network, struct value *a, struct value *b)
{
    return build_binary(network->graph, FN_ADD, a, b);
}

struct value *scaled_by(struct graph *graph, struct value *x, double factor)
{
    return factor == 1 ? x : build_binary(graph, FN_MUL, x, graph_scalar(graph, DT_F32, factor));
}

struct value *first_positions(struct network *network, const char *name)
{
    struct graph *graph = network->graph;
    struct value *table = load_weight(network, name, "weight");
    if (!require_axis(graph, table, 0))
        return &graph->dummy;

    graph_require(graph, dim_less_equal(graph->dims, network->length, table->shape.at[0]),
                  network->ids, table, "the text has more tokens than there are positions");
    return build_slice(graph, table, 0, &dim_zero, network->length, 1);
}

/* Many models know only one type of token, whatever their tokenizer gives. */
struct value *add_token_types(struct network *network, struct value *x, int64_t type_count)
{
    if (type_count == 0)
        return x;

    struct graph *graph = network->graph;
    struct value *types = network->has_token_types && type_count > 1
                              ? graph_input(graph, "token_type_ids", DT_I64, &network->ids->shape)
                              : graph_size(graph, &dim_zero);
    return sum_of(network, x, layer_embedding(network, types, "token_type_embeddings"));
}

struct value *is_not_padding(struct network *network, int64_t padding_id)
{
    struct graph *graph = network->graph;
    struct value *padding = graph_scalar(graph, DT_I64, (double)padding_id);
    struct value *is_padding = build_binary(graph, FN_EQUAL, network->ids, padding);
    return build_cast(graph, build_unary(graph, FN_NOT, is_padding), DT_I64);
}

/* [B,1,width] as [B,width]. */
static struct value *drop_token_axis(struct graph *graph, struct value *x)
{
    return build_reshape(
        graph, x, &(struct dims){2, {dims_from_end(&x->shape, -3), dims_from_end(&x->shape, -1)}});
}

struct value *token_at(struct graph *graph, struct value *hidden, const struct dim *index)
{
    return drop_token_axis(graph, build_slice(graph, hidden, 1, index, &dim_one, 1));
}

struct value *last_marked_token(struct network *network, struct value *hidden, struct value *marks)
{
    struct graph *graph = network->graph;
    struct value *positions = build_range(graph, graph_size(graph, &dim_zero),
                                          graph_size(graph, &dim_one), network->length);
    struct value *last = build_reduce(graph, build_binary(graph, FN_MUL, marks, positions),
                                      (struct reduce_attrs){REDUCE_MAX, 1U << 1});
    return build_gather(graph, &op_gather, hidden, build_reshape(graph, last, &(struct dims){0}),
                        1);
}

struct value *pool_tokens(struct graph *graph, struct value *hidden, enum reduction kind)
{
    return drop_token_axis(graph,
                           build_reduce(graph, hidden, (struct reduce_attrs){kind, 1U << 1}));
}

struct value *normalize_rows(struct graph *graph, struct value *x)
{
    if (!require_axis(graph, x, 0))
        return x;

    struct reduce_attrs row_sum = {REDUCE_SUM, 1U << (x->shape.rank - 1)};
    struct value *squares = build_reduce(graph, build_binary(graph, FN_MUL, x, x), row_sum);
    struct value *length = build_binary(graph, FN_MAX, build_unary(graph, FN_SQRT, squares),
                                        graph_scalar(graph, DT_F32, SHORTEST_LENGTH));
    return build_binary(graph, FN_DIV, x, length);
}

const struct dim *token_count_input(struct graph *graph, const char *name, const struct dim *most)
{
    const struct value *count = graph_input(graph, name, DT_I64, &(struct dims){0});
    if (!count->contents)
        return &dim_zero;
    return dim_max(graph->dims, dim_min(graph->dims, count->contents[0], most), &dim_zero);
}

struct value *part_of(struct graph *graph, struct value *x, int64_t index, int64_t count)
{
    struct dim_table *dims = graph->dims;
    const struct dim *width =
        dim_div(dims, dims_from_end(&x->shape, -1), dim_constant(dims, count));
    return build_slice(graph, x, x->shape.rank - 1, dim_mul(dims, width, dim_constant(dims, index)),
                       width, 1);
}
