/* modernbert.c: ModernBERT: rotary positions, gated layers, and local attention in most of them. */
#include <string.h>

#include "models/checkpoint/architecture.h"

static struct value *normalize(struct network *network, struct value *x, const char *name)
{
    return layer_norm(network, x, name, setting_real(network->config, "norm_eps", 1e-5));
}

static struct rotation rotation_for(struct network *network, bool is_local)
{
    const struct settings *config = network->config;
    double theta = setting_real(config, "global_rope_theta", 160000);
    if (is_local)
        theta = json_is_null(json_object_get(config->json, "local_rope_theta"))
                    ? theta
                    : setting_real(config, "local_rope_theta", 10000);

    /* transformers 5 writes one object for each kind of layer. */
    struct settings kinds = settings_child(config, "rope_parameters");
    struct settings rope =
        kinds.json ? settings_child(&kinds, is_local ? "sliding_attention" : "full_attention")
                   : settings_child(config, "rope_scaling");

    int64_t head_size = setting_count(config, "hidden_size", REQUIRED) /
                        setting_count(config, "num_attention_heads", REQUIRED);
    return rotation_create(network, &rope, setting_real(&rope, "rope_theta", theta), head_size);
}

static struct value *attention_block(struct network *network, struct value *x, bool is_local,
                                     struct rotation rotation)
{
    int64_t heads = setting_count(network->config, "num_attention_heads", REQUIRED);
    struct value *all = layer_dense(network, x, "attn.Wqkv");
    struct value *qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] = as_heads(network, part_of(network->graph, all, i, 3), heads);
    for (int i = 0; i < 2; i++)
        qkv[i] = rotate(network, qkv[i], rotation);

    struct attention_attrs attrs = ATTENTION_OVER_ALL;
    if (is_local)
        attrs.window_left = attrs.window_right =
            setting_count(network->config, "local_attention", 128) / 2;
    return layer_dense(network, attend(network, qkv, NULL, attrs), "attn.Wo");
}

static struct value *gated_block(struct network *network, struct value *x)
{
    struct graph *graph = network->graph;
    struct value *both = layer_dense(network, x, "mlp.Wi");
    struct value *y =
        layer_activation(network, part_of(graph, both, 0, 2), "hidden_activation", "gelu");
    return layer_dense(network, build_binary(graph, FN_MUL, y, part_of(graph, both, 1, 2)),
                       "mlp.Wo");
}

static struct value *modernbert_encode(struct network *network)
{
    const struct rotation rotations[] = {rotation_for(network, false), rotation_for(network, true)};
    int64_t layers = setting_count(network->config, "num_hidden_layers", REQUIRED);
    int64_t period = setting_count(network->config, "global_attn_every_n_layers", 3);

    enter_encoder(network, "embeddings.");
    struct value *x =
        normalize(network, layer_embedding(network, network->ids, "tok_embeddings"), "norm");

    for (int i = 0; i < layers && graph_is_ok(network->graph); i++) {
        bool is_local = layer_slides(network, i, period > 0 && i % period != 0);
        enter_encoder(network, "layers.%d.", i);

        struct value *y = i == 0 ? x : normalize(network, x, "attn_norm");
        x = sum_of(network, x, attention_block(network, y, is_local, rotations[is_local]));
        x = sum_of(network, x, gated_block(network, normalize(network, x, "mlp_norm")));
    }

    enter_encoder(network, "%s", "");
    return normalize(network, x, "final_norm");
}

static struct value *modernbert_classify(struct network *network, struct value *hidden)
{
    bool averages =
        strcmp(setting_string(network->config, "classifier_pooling", "cls"), "mean") == 0;
    if (!averages)
        setting_require(network->config, "classifier_pooling", "cls");
    struct value *x = averages ? pool_tokens(network->graph, hidden, REDUCE_MEAN)
                               : token_at(network->graph, hidden, &dim_zero);

    enter_head(network);
    x = layer_dense(network, x, "head.dense");
    x = layer_activation(network, x, "classifier_activation", "gelu");
    return layer_dense(network, normalize(network, x, "head.norm"), "classifier");
}

const struct architecture architecture_modernbert = {
    .model_types = {"modernbert"},
    .base = "model.",
    .probe = "embeddings.tok_embeddings.weight",
    .encode = modernbert_encode,
    .classify = modernbert_classify,
};
