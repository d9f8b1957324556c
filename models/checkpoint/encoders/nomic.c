/* nomic.c: NomicBERT.
 *
 * Its first code had GPT-2's names for the settings, and many checkpoints have only those. They
 * count where transformers' names are absent. buildable.c refuses what only that code could do. */
#include "models/checkpoint/encoders/rotary_stack.h"

static const struct rotary_names first_names = {
    .embedding_norm = "emb_ln",
    .qkv = "attn.Wqkv",
    .attention_output = "attn.out_proj",
    .attention_norm = "norm1",
    .up = "mlp.fc11",
    .gate = "mlp.fc12",
    .down = "mlp.fc2",
    .output_norm = "norm2",
};

static double epsilon_of(const struct settings *config)
{
    return setting_real(config, "layer_norm_eps",
                        setting_real(config, "layer_norm_epsilon", 1e-12));
}

static struct rope read_rope(const struct network *network)
{
    const struct settings *config = network->config;
    int64_t width = setting_size(config, "hidden_size", setting_size(config, "n_embd", 768));
    double positions = setting_real(config, "max_position_embeddings",
                                    setting_real(config, "max_trained_positions", 2048));
    struct rope rope =
        read_config_rope(config, setting_real(config, "rotary_emb_base", 1000), positions,
                         setting_size(config, "head_dim", width / head_count(network)));

    if (!rope.parameters.json && setting_real(config, "rotary_scaling_factor", 0) != 0) {
        rope.type = "dynamic";
        rope.usual_factor = setting_real(config, "rotary_scaling_factor", 1);
        rope.positions = setting_real(config, "max_trained_positions", 2048);
    }
    return rope;
}

static struct value *nomic_encode(struct network *network)
{
    struct rotary_stack stack = {
        .first_names = &first_names,
        .layers = layer_count(network),
        .heads = head_count(network),
        .token_types = setting_count(network->config, "type_vocab_size", 2),
        .epsilon = epsilon_of(network->config),
        .usual_activation = "silu",
        .rope = read_rope(network),
    };
    return run_rotary_stack(network, &stack);
}

static struct value *nomic_predict_tokens(struct network *network, struct value *hidden)
{
    static const struct vocabulary_layer last = {"cls.predictions.decoder",
                                                 "embeddings.word_embeddings", "cls.predictions"};
    enter_head(network);
    struct value *x = layer_dense(network, hidden, "cls.predictions.transform.dense", WITH_BIAS);
    x = layer_norm(network, layer_activation(network, x, "hidden_act", "silu"),
                   "cls.predictions.transform.layer_norm", WITH_BIAS, epsilon_of(network->config));
    return layer_vocabulary(network, x, &last, WITH_BIAS);
}

const struct architecture architecture_nomic = {
    .base = "nomic_bert.",
    .probe = "embeddings.word_embeddings.weight",
    .layers = "encoder.layers.",
    .layer_count_key = "n_layer",
    .head_count_key = "n_head",
    .usual_positions = 2048,
    .has_relative_positions = true,
    .encode = nomic_encode,
    .classify = bert_classify,
    .predict_tokens = nomic_predict_tokens,
};
