/* gte.c: GTE from version 1.5 on, and its multilingual models.
 *
 * Its first code had the model_type "new". buildable.c refuses what only that code could do. */
#include <math.h>
#include <string.h>

#include "models/checkpoint/encoders/rotary_stack.h"

static const struct rotary_names first_names = {
    .embedding_norm = "embeddings.LayerNorm",
    .qkv = "attention.qkv_proj",
    .attention_output = "attention.o_proj",
    .attention_norm = "attn_ln",
    .up = "mlp.up_gate_proj",
    .down = "mlp.down_proj",
    .output_norm = "mlp_ln",
};

static double epsilon_of(const struct settings *config)
{
    return setting_real(config, "layer_norm_eps", 1e-12);
}

/* The first code's "ntk" scaling is a larger theta and a slight linear scaling, at any length. */
static void apply_ntk(struct rope *rope)
{
    struct settings parameters = rope->parameters;
    double factor = setting_real(&parameters, "factor", 1);
    settings_refuse_others(&parameters, (const char *const[]){"type", "rope_type", "factor", NULL});
    if (factor < 1)
        setting_refuse(&parameters, "factor");

    rope->parameters.json = NULL;
    rope->type = "linear";
    rope->theta *= factor;
    rope->usual_factor = pow(factor, 2 / (double)rope->size);
}

static struct rope read_rope(const struct network *network)
{
    const struct settings *config = network->config;
    int64_t head_size = setting_size(config, "hidden_size", 768) / head_count(network);
    struct rope rope =
        read_config_rope(config, setting_is(config, "model_type", "new") ? 1e4 : 16e4,
                         setting_real(config, "max_position_embeddings", 8192),
                         setting_size(config, "head_dim", head_size));
    if (strcmp(rope.type, "ntk") == 0)
        apply_ntk(&rope);
    return rope;
}

static struct value *gte_encode(struct network *network)
{
    struct rotary_stack stack = {
        .first_names = &first_names,
        .layers = layer_count(network),
        .heads = head_count(network),
        .token_types = setting_count(network->config, "type_vocab_size", 1),
        .epsilon = epsilon_of(network->config),
        .usual_activation = "gelu",
        .has_biases = true,
        .rope = read_rope(network),
    };
    return run_rotary_stack(network, &stack);
}

static struct value *gte_predict_tokens(struct network *network, struct value *hidden)
{
    static const struct vocabulary_layer last = {"lm_head.decoder", "embeddings.word_embeddings",
                                                 NULL};
    enter_head(network);
    const char *norm =
        has_weight(network, "lm_head.norm", "weight") ? "lm_head.norm" : "lm_head.layer_norm";
    struct value *x = layer_dense(network, hidden, "lm_head.dense", WITH_BIAS);
    x = layer_norm(network, build_unary(network->graph, FN_GELU, x), norm, WITH_BIAS,
                   epsilon_of(network->config));
    return layer_vocabulary(network, x, &last, WITH_BIAS);
}

const struct architecture architecture_gte = {
    .base = "gte.",
    .first_base = "new.",
    .probe = "embeddings.word_embeddings.weight",
    .layers = "encoder.layer.",
    .usual_positions = 8192,
    .has_relative_positions = true,
    .encode = gte_encode,
    .classify = bert_classify,
    .predict_tokens = gte_predict_tokens,
};
