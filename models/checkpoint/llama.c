/* llama.c: the Llama, Qwen2 and Qwen3 decoders. Qwen2 adds biases to q, k and v, Qwen3 normalises
 * each head of q and k, and both may have layers with a sliding window. */
#include "models/checkpoint/architecture.h"

#define QWEN3_HEAD_SIZE 128

static bool is_type(const struct network *network, const char *model_type)
{
    return setting_is(network->config, "model_type", model_type);
}

static struct value *normalize(struct network *network, struct value *x, const char *name)
{
    return layer_rms_norm(network, x, name, setting_real(network->config, "rms_norm_eps", 1e-6));
}

static struct rotation make_rotation(struct network *network)
{
    const struct settings *config = network->config;
    const char *key =
        setting_has_content(config, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    struct settings parameters = settings_child(config, key);
    if (setting_json(&parameters, "full_attention") ||
        setting_json(&parameters, "sliding_attention"))
        setting_refuse(config, key);

    int64_t head_size = is_type(network, "qwen3")
                            ? QWEN3_HEAD_SIZE
                            : setting_count(config, "hidden_size", REQUIRED) / head_count(network);
    struct rope rope = rope_read(network, parameters, setting_real(config, "rope_theta", 10000),
                                 setting_count(config, "head_dim", head_size));
    rope.trained_positions =
        setting_real(config, "original_max_position_embeddings", rope.trained_positions);
    return rotation_create(network, &rope);
}

/* 0 for a layer that sees the whole text. */
static int64_t window_of(const struct network *network, int layer)
{
    const struct settings *config = network->config;
    bool may_slide = !is_type(network, "llama") &&
                     setting_bool(config, "use_sliding_window", false) &&
                     !json_is_null(json_object_get(config->json, "sliding_window"));
    if (!may_slide ||
        !layer_slides(network, layer, layer >= setting_count(config, "max_window_layers", 28)))
        return 0;
    return setting_json(config, "sliding_window")
               ? setting_count(config, "sliding_window", REQUIRED)
               : 4096;
}

/* A causal window counts the token itself, and one that looks both ways does not. */
static struct attention_attrs visibility(const struct network *network, int layer)
{
    struct attention_attrs attrs = ATTENTION_OVER_ALL;
    int64_t window = window_of(network, layer);
    if (setting_bool(network->config, "is_causal", true)) {
        attrs.causal = CAUSAL_TOP_LEFT;
        attrs.window_left = window - 1;
    } else if (window > 0) {
        attrs.window_left = attrs.window_right = window;
    }
    return attrs;
}

static struct value *attention_block(struct network *network, struct value *x, int layer,
                                     struct rotation rotation)
{
    static const char *const projections[] = {"self_attn.q_proj", "self_attn.k_proj",
                                              "self_attn.v_proj"};
    static const char *const norms[] = {"self_attn.q_norm", "self_attn.k_norm"};
    int64_t heads = head_count(network);
    int64_t key_heads = setting_count(network->config, "num_key_value_heads", heads);
    bool is_qwen2 = is_type(network, "qwen2");
    bool has_bias = !is_qwen2 && setting_bool(network->config, "attention_bias", false);

    struct value *qkv[3];
    for (int i = 0; i < 3; i++) {
        qkv[i] = layer_dense(network, x, projections[i], has_bias || is_qwen2);
        qkv[i] = as_heads(network, qkv[i], i == 0 ? heads : key_heads);
    }

    for (int i = 0; i < 2; i++) {
        if (is_type(network, "qwen3"))
            qkv[i] = normalize(network, qkv[i], norms[i]);
        qkv[i] = rotate(network, qkv[i], rotation);
    }

    struct value *y = attend(network, qkv, NULL, visibility(network, layer));
    return layer_dense(network, y, "self_attn.o_proj", has_bias);
}

static struct value *gated_block(struct network *network, struct value *x)
{
    bool has_bias = is_type(network, "llama") && setting_bool(network->config, "mlp_bias", false);
    struct value *gate = layer_dense(network, x, "mlp.gate_proj", has_bias);
    gate = layer_activation(network, gate, "hidden_act", "silu");

    struct value *up = layer_dense(network, x, "mlp.up_proj", has_bias);
    return layer_dense(network, build_binary(network->graph, FN_MUL, gate, up), "mlp.down_proj",
                       has_bias);
}

static struct value *llama_encode(struct network *network)
{
    struct rotation rotation = make_rotation(network);
    int64_t layers = layer_count(network);

    enter_encoder(network, "");
    struct value *x = layer_embedding(network, network->ids, "embed_tokens");

    for (int i = 0; i < layers && graph_is_ok(network->graph); i++) {
        enter_layer(network, i);
        struct value *y = normalize(network, x, "input_layernorm");
        x = sum_of(network, x, attention_block(network, y, i, rotation));

        y = normalize(network, x, "post_attention_layernorm");
        x = sum_of(network, x, gated_block(network, y));
    }

    enter_encoder(network, "");
    return normalize(network, x, "norm");
}

/* Scores the last token that is not the padding token, which is often the end token too. */
static struct value *llama_classify(struct network *network, struct value *hidden)
{
    struct graph *graph = network->graph;
    struct value *counts =
        is_not_padding(network, setting_count(network->config, "pad_token_id", -1));
    struct value *positions = build_range(graph, graph_size(graph, &dim_zero),
                                          graph_size(graph, &dim_one), network->length);
    struct value *last = build_reduce(graph, build_binary(graph, FN_MUL, counts, positions),
                                      (struct reduce_attrs){REDUCE_MAX, 1U << 1});

    enter_head(network);
    last = build_reshape(graph, last, &(struct dims){0});
    return layer_dense(network, build_gather(graph, &op_gather, hidden, last, 1), "score", NO_BIAS);
}

const struct architecture architecture_llama = {
    .base = "model.",
    .probe = "embed_tokens.weight",
    .layers = "layers.",
    .usual_positions = 2048,
    .is_rotary = true,
    .encode = llama_encode,
    .classify = llama_classify,
};

const struct architecture architecture_qwen = {
    .base = "model.",
    .probe = "embed_tokens.weight",
    .layers = "layers.",
    .usual_positions = 32768,
    .is_rotary = true,
    .encode = llama_encode,
    .classify = llama_classify,
};
