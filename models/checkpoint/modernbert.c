/* modernbert.c: ModernBERT: rotary positions, gated layers, and local attention in most of them. */
#include "models/checkpoint/architecture.h"

static bool has_bias(const struct network *network, const char *key)
{
    return setting_bool(network->config, key, false);
}

static struct value *normalize(struct network *network, struct value *x, const char *name)
{
    return layer_norm(network, x, name, has_bias(network, "norm_bias"),
                      setting_real(network->config, "norm_eps", 1e-5));
}

static struct rotation rotation_for(struct network *network, bool is_local)
{
    const struct settings *config = network->config;
    double theta = setting_real(config, "global_rope_theta", 160000);
    if (is_local && !json_is_null(json_object_get(config->json, "local_rope_theta")))
        theta = setting_real(config, "local_rope_theta", 10000);

    int64_t head_size = setting_count(config, "hidden_size", REQUIRED) / head_count(network);
    double positions = setting_real(config, "max_position_embeddings",
                                    (double)network->architecture->usual_positions);
    struct settings parameters = rope_parameters_by_layer(config, is_local);
    setting_require_real(&parameters, "partial_rotary_factor", 1);

    struct rope rope = rope_read(parameters, theta, positions, head_size);
    return rotation_of_text(network, &rope);
}

/* How far a local layer sees to each side. */
static int64_t window_of(const struct settings *config)
{
    return setting_count(config, "sliding_window",
                         setting_count(config, "local_attention", 128) / 2);
}

static struct value *attention_block(struct network *network, struct value *x, bool is_local,
                                     struct rotation rotation)
{
    int64_t heads = head_count(network);
    bool is_biased = has_bias(network, "attention_bias");
    struct value *all = layer_dense(network, x, "attn.Wqkv", is_biased);
    struct value *qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] = as_heads(network, part_of(network->graph, all, i, 3), heads);
    for (int i = 0; i < 2; i++)
        qkv[i] = rotate(network->graph, qkv[i], rotation);

    struct attention_attrs attrs = ATTENTION_OVER_ALL;
    if (is_local)
        attrs.window_left = attrs.window_right = window_of(network->config);
    return layer_dense(network, attend(network, qkv, NULL, attrs), "attn.Wo", is_biased);
}

static struct value *gated_block(struct network *network, struct value *x)
{
    struct graph *graph = network->graph;
    bool is_biased = has_bias(network, "mlp_bias");
    struct value *both = layer_dense(network, x, "mlp.Wi", is_biased);
    struct value *y =
        layer_activation(network, part_of(graph, both, 0, 2), "hidden_activation", "gelu");
    return layer_dense(network, build_binary(graph, FN_MUL, y, part_of(graph, both, 1, 2)),
                       "mlp.Wo", is_biased);
}

static struct value *modernbert_encode(struct network *network)
{
    setting_forbid(network->config, "is_causal");
    const struct rotation rotations[] = {rotation_for(network, false), rotation_for(network, true)};
    int64_t layers = layer_count(network);
    int64_t period = setting_count(network->config, "global_attn_every_n_layers", 3);

    enter_encoder(network, "embeddings.");
    struct value *x =
        normalize(network, layer_embedding(network, network->ids, "tok_embeddings"), "norm");

    for (int i = 0; i < layers && graph_is_ok(network->graph); i++) {
        bool is_local = layer_slides(network->config, i, period > 0 && i % period != 0);
        enter_layer(network, i);

        struct value *y = i == 0 ? x : normalize(network, x, "attn_norm");
        x = sum_of(network, x, attention_block(network, y, is_local, rotations[is_local]));
        x = sum_of(network, x, gated_block(network, normalize(network, x, "mlp_norm")));
    }

    enter_encoder(network, "");
    return normalize(network, x, "final_norm");
}

/* What all its heads begin with. */
static struct value *transform(struct network *network, struct value *x)
{
    enter_head(network);
    x = layer_dense(network, x, "head.dense", has_bias(network, "classifier_bias"));
    x = layer_activation(network, x, "classifier_activation", "gelu");
    return normalize(network, x, "head.norm");
}

static struct value *modernbert_classify_tokens(struct network *network, struct value *hidden)
{
    return layer_dense(network, transform(network, hidden), "classifier", WITH_BIAS);
}

static struct value *modernbert_classify(struct network *network, struct value *hidden)
{
    bool averages = setting_is(network->config, "classifier_pooling", "mean");
    if (!averages)
        setting_require(network->config, "classifier_pooling", "cls");
    struct value *x = averages ? pool_tokens(network->graph, hidden, REDUCE_MEAN)
                               : token_at(network->graph, hidden, &dim_zero);
    return modernbert_classify_tokens(network, x);
}

static struct value *modernbert_predict_tokens(struct network *network, struct value *hidden)
{
    static const struct vocabulary_layer last = {"decoder", "embeddings.tok_embeddings", NULL};
    return layer_vocabulary(network, transform(network, hidden), &last,
                            setting_bool(network->config, "decoder_bias", true));
}

const struct architecture architecture_modernbert = {
    .base = "model.",
    .probe = "embeddings.tok_embeddings.weight",
    .layers = "layers.",
    .usual_positions = 8192,
    .has_relative_positions = true,
    .encode = modernbert_encode,
    .classify = modernbert_classify,
    .classify_tokens = modernbert_classify_tokens,
    .predict_tokens = modernbert_predict_tokens,
};
