/* llama.c: the Llama, Qwen2 and Qwen3 decoders. Qwen2 adds biases to the projections and Qwen3
 * normalises each head of q and k, and both show in which tensors there are. */
#include "models/checkpoint/architecture.h"

static struct value *normalize(struct network *network, struct value *x, const char *name)
{
    return layer_rms_norm(network, x, name, setting_real(network->config, "rms_norm_eps", 1e-6));
}

static struct rotation make_rotation(struct network *network)
{
    const struct settings *config = network->config;
    struct settings rope = settings_child(config, "rope_scaling");
    if (!rope.json)
        rope = settings_child(config, "rope_parameters");

    int64_t head_size = setting_count(config, "hidden_size", REQUIRED) /
                        setting_count(config, "num_attention_heads", REQUIRED);
    double theta = setting_real(&rope, "rope_theta", setting_real(config, "rope_theta", 10000));
    return rotation_create(network, &rope, theta, setting_count(config, "head_dim", head_size));
}

static struct attention_attrs visibility(const struct network *network, int layer)
{
    const struct settings *config = network->config;
    struct attention_attrs attrs = ATTENTION_OVER_ALL;
    attrs.causal = CAUSAL_TOP_LEFT;

    bool may_slide = setting_bool(config, "use_sliding_window", false);
    if (may_slide &&
        layer_slides(network, layer, layer >= setting_count(config, "max_window_layers", 28)))
        attrs.window_left = setting_count(config, "sliding_window", REQUIRED) - 1;

    if (!setting_bool(config, "is_causal", true))
        setting_refuse(config, "is_causal");
    return attrs;
}

static struct value *attention_block(struct network *network, struct value *x, int layer,
                                     struct rotation rotation)
{
    static const char *const projections[] = {"self_attn.q_proj", "self_attn.k_proj",
                                              "self_attn.v_proj"};
    static const char *const norms[] = {"self_attn.q_norm", "self_attn.k_norm"};
    int64_t heads = setting_count(network->config, "num_attention_heads", REQUIRED);
    int64_t key_heads = setting_count(network->config, "num_key_value_heads", heads);

    struct value *qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] =
            as_heads(network, layer_dense(network, x, projections[i]), i == 0 ? heads : key_heads);

    for (int i = 0; i < 2; i++) {
        if (has_weight(network, norms[i], "weight"))
            qkv[i] = normalize(network, qkv[i], norms[i]);
        qkv[i] = rotate(network, qkv[i], rotation);
    }

    struct value *y = attend(network, qkv, NULL, visibility(network, layer));
    return layer_dense(network, y, "self_attn.o_proj");
}

static struct value *gated_block(struct network *network, struct value *x)
{
    struct value *gate = layer_dense(network, x, "mlp.gate_proj");
    gate = layer_activation(network, gate, "hidden_act", "silu");

    struct value *up = layer_dense(network, x, "mlp.up_proj");
    return layer_dense(network, build_binary(network->graph, FN_MUL, gate, up), "mlp.down_proj");
}

static struct value *llama_encode(struct network *network)
{
    struct rotation rotation = make_rotation(network);
    int64_t layers = setting_count(network->config, "num_hidden_layers", REQUIRED);

    enter_encoder(network, "%s", "");
    struct value *x = layer_embedding(network, network->ids, "embed_tokens");

    for (int i = 0; i < layers && graph_is_ok(network->graph); i++) {
        enter_encoder(network, "layers.%d.", i);
        struct value *y = normalize(network, x, "input_layernorm");
        x = sum_of(network, x, attention_block(network, y, i, rotation));

        y = normalize(network, x, "post_attention_layernorm");
        x = sum_of(network, x, gated_block(network, y));
    }

    enter_encoder(network, "%s", "");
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
    return layer_dense(network, build_gather(graph, &op_gather, hidden, last, 1), "score");
}

const struct architecture architecture_llama = {
    .model_types = {"llama", "qwen2", "qwen3"},
    .base = "model.",
    .probe = "embed_tokens.weight",
    .encode = llama_encode,
    .classify = llama_classify,
};
