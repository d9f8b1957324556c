/* deberta.c: DeBERTa-v2 and v3, whose attention keeps contents and distances apart. */
#include <math.h>
#include <string.h>

#include "graph/ops/relative_attention.h"
#include "models/checkpoint/encoders/distances.h"

static const struct post_norm_stack stack = {
    .projections = {"attention.self.query_proj", "attention.self.key_proj",
                    "attention.self.value_proj"},
    .attention_output = "attention.output.dense",
    .attention_norm = "attention.output.LayerNorm",
    .up = "intermediate.dense",
    .down = "output.dense",
    .output_norm = "output.LayerNorm",
    .activation_key = "hidden_act",
    .epsilon_key = "layer_norm_eps",
    .usual_epsilon = 1e-7,
};

static struct value *normalize(struct network *network, struct value *x, const char *name)
{
    return layer_norm(network, x, name, WITH_BIAS, post_norm_epsilon(network, &stack));
}

/* Whether the setting has the word: in a list, or in a string such as "p2c|c2p". */
static bool setting_lists(const struct settings *config, const char *key, const char *word)
{
    const json_t *list = setting_json(config, key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *entry = json_string_value(json_array_get(list, i));
        if (entry && strcmp(entry, word) == 0)
            return true;
    }

    const char *part = json_is_array(list) ? "" : setting_string(config, key, "");
    for (size_t length; *(part += strspn(part, "| ")); part += length) {
        length = strcspn(part, "| ");
        if (length == strlen(word) && strncasecmp(part, word, length) == 0)
            return true;
    }
    return false;
}

static struct value *embed(struct network *network)
{
    const struct settings *config = network->config;
    enter_encoder(network, "embeddings.");
    struct value *x = layer_embedding(network, network->ids, "word_embeddings");
    if (setting_bool(config, "position_biased_input", true))
        x = sum_of(network, x, first_positions(network, "position_embeddings"));
    x = add_token_types(network, x, setting_count(config, "type_vocab_size", 0));

    int64_t width = setting_size(config, "hidden_size", 1536);
    if (setting_size(config, "embedding_size", width) != width)
        x = layer_dense(network, x, "embed_proj", NO_BIAS);
    return normalize(network, x, "LayerNorm");
}

/* Zeroed if the model has none. */
static struct distances embed_distances(struct network *network)
{
    if (!setting_bool(network->config, "relative_attention", false))
        return (struct distances){0};

    enter_encoder(network, "encoder.");
    struct value *table = load_weight(network, "rel_embeddings", "weight");
    if (setting_lists(network->config, "norm_rel_ebd", "layer_norm"))
        table = normalize(network, table, "LayerNorm");
    return distances_read(network, table);
}

static struct value *attention(struct network *network, struct value *x,
                               const struct distances *distances)
{
    struct graph *graph = network->graph;
    const struct settings *config = network->config;
    struct value *qkv[3];
    project_post_norm_heads(network, &stack, x, qkv);

    /* The terms count for the scale even in a model that has no distances. */
    bool has_c2p = setting_lists(config, "pos_att_type", "c2p");
    bool has_p2c = setting_lists(config, "pos_att_type", "p2c");
    struct attention_attrs attrs = ATTENTION_OVER_ALL;
    attrs.scale =
        1 / sqrt((double)dims_from_end(&qkv[0]->shape, -1)->low * (1 + has_c2p + has_p2c));
    if (!distances->rows || (!has_c2p && !has_p2c))
        return attend(network, qkv, NULL, attrs);

    bool shares = setting_bool(config, "share_att_key", false);
    struct distance_tables tables = {.rows = distances->rows};
    if (has_c2p)
        tables.keys = distances_project(
            network, distances, shares ? stack.projections[1] : "attention.self.pos_key_proj");
    if (has_p2c)
        tables.queries = distances_project(
            network, distances, shares ? stack.projections[0] : "attention.self.pos_query_proj");

    graph->scope = graph_text(graph, "%sattention", network->prefix);
    for (int i = 0; i < 3; i++)
        qkv[i] = build_swap_axes(graph, qkv[i], 1, 2);
    return merge_heads(network, build_relative_attention(graph, qkv, tables, attrs.scale));
}

/* v2's largest models add a convolution of the embeddings to the first layer's result. */
static struct value *add_convolution(struct network *network, struct value *embeddings,
                                     struct value *x)
{
    struct graph *graph = network->graph;
    const struct settings *config = network->config;
    int64_t taps = setting_count(config, "conv_kernel_size", 0);
    if (taps == 0)
        return x;
    if (taps % 2 == 0 || taps > WINDOW_MAX_SIZE)
        setting_refuse(config, "conv_kernel_size");

    enter_encoder(network, "encoder.conv.");
    struct value *filters = load_weight(network, "conv", "weight");
    struct value *bias = load_optional(network, "conv", "bias");
    if (!require_axis(graph, filters, 2))
        return x;

    struct conv_attrs attrs = {
        .window.axes[0] = {(int32_t)taps, 1, 1, (int32_t)taps / 2, (int32_t)taps / 2},
        .groups = (int32_t)setting_size(config, "conv_groups", 1),
    };
    struct value *y = build_conv(graph, &op_conv, embeddings, build_swap_axes(graph, filters, 0, 2),
                                 bias, NULL, &attrs);
    y = layer_activation(network, y, "conv_act", "tanh");
    return normalize(network, sum_of(network, x, y), "LayerNorm");
}

static struct value *deberta_encode(struct network *network)
{
    struct value *embeddings = embed(network), *x = embeddings;
    struct distances distances = embed_distances(network);
    int64_t layers = layer_count(network);
    for (int i = 0; i < layers && graph_is_ok(network->graph); i++) {
        enter_layer(network, i);
        x = finish_post_norm_layer(network, &stack, x, attention(network, x, &distances));
        if (i == 0)
            x = add_convolution(network, embeddings, x);
    }
    return x;
}

static struct value *deberta_classify(struct network *network, struct value *hidden)
{
    enter_head(network);
    struct value *x = token_at(network->graph, hidden, &dim_zero);
    x = layer_activation(network, layer_dense(network, x, "pooler.dense", WITH_BIAS),
                         "pooler_hidden_act", "gelu");
    return layer_dense(network, x, "classifier", WITH_BIAS);
}

static struct value *transform(struct network *network, struct value *x, const char *prefix)
{
    network->prefix = prefix;
    x = layer_activation(network, layer_dense(network, x, "dense", WITH_BIAS), "hidden_act",
                         "gelu");
    return normalize(network, x, "LayerNorm");
}

/* With `legacy`, which is the default, the head is BERT's. The other is tied to the embeddings
 * whatever the config says. */
static struct value *deberta_predict_tokens(struct network *network, struct value *hidden)
{
    static const struct vocabulary_layer last = {"cls.predictions.decoder",
                                                 "embeddings.word_embeddings", "cls.predictions"};
    if (setting_bool(network->config, "legacy", true))
        return layer_vocabulary(network, transform(network, hidden, "cls.predictions.transform."),
                                &last, WITH_BIAS);

    struct value *x = transform(network, hidden, "lm_predictions.lm_head.");
    struct value *bias = load_optional(network, "bias", NULL);
    enter_encoder(network, "");
    return build_product(network->graph, &op_matmul, x, load_matrix(network, last.table), bias,
                         FN_COPY);
}

const struct architecture architecture_deberta = {
    .base = "deberta.",
    .probe = "embeddings.word_embeddings.weight",
    .layers = "encoder.layer.",
    .leftovers = (const char *const[]){"lm_predictions.", "mask_predictions.", "encoder.LayerNorm.",
                                       "embeddings.position_embeddings.",
                                       "embeddings.word_embeddings._weight", NULL},
    .usual_positions = 512,
    .has_relative_positions = true,
    .encode = deberta_encode,
    .classify = deberta_classify,
    .predict_tokens = deberta_predict_tokens,
};
