/* bert.c: BERT, and the stack of layers that its descendants share. */
#include "models/checkpoint/architecture.h"

static struct value *run_layer(struct network *network, const struct post_norm_stack *stack,
                               struct value *x, struct value *bias, double epsilon)
{
    int64_t heads = setting_count(network->config, stack->head_count_key, REQUIRED);
    struct value *qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] = as_heads(network, layer_dense(network, x, stack->projections[i]), heads);

    struct value *y = attend(network, qkv, bias, ATTENTION_OVER_ALL);
    y = layer_dense(network, y, stack->attention_output);
    x = layer_norm(network, sum_of(network, y, x), stack->attention_norm, epsilon);

    y = layer_activation(network, layer_dense(network, x, stack->up), stack->activation_key,
                         "gelu");
    y = layer_dense(network, y, stack->down);
    return layer_norm(network, sum_of(network, y, x), stack->output_norm, epsilon);
}

struct value *run_post_norm_stack(struct network *network, const struct post_norm_stack *stack,
                                  struct value *embeddings, struct value *bias)
{
    setting_require(network->config, "position_embedding_type", "absolute");
    if (setting_bool(network->config, "is_decoder", false))
        setting_refuse(network->config, "is_decoder");

    double epsilon = setting_real(network->config, "layer_norm_eps", 1e-12);
    enter_encoder(network, "embeddings.");
    struct value *x = layer_norm(network, embeddings, "LayerNorm", epsilon);

    int64_t layers = setting_count(network->config, stack->layer_count_key, REQUIRED);
    for (int i = 0; i < layers && graph_is_ok(network->graph); i++) {
        enter_encoder(network, "%s.%d.", stack->layers, i);
        x = run_layer(network, stack, x, bias, epsilon);
    }
    return x;
}

const struct post_norm_stack bert_stack = {
    .layers = "encoder.layer",
    .projections = {"attention.self.query", "attention.self.key", "attention.self.value"},
    .attention_output = "attention.output.dense",
    .attention_norm = "attention.output.LayerNorm",
    .up = "intermediate.dense",
    .down = "output.dense",
    .output_norm = "output.LayerNorm",
    .layer_count_key = "num_hidden_layers",
    .head_count_key = "num_attention_heads",
    .activation_key = "hidden_act",
};

static struct value *bert_encode(struct network *network)
{
    struct value *types =
        graph_input(network->graph, "token_type_ids", DT_I64, &network->ids->shape);

    enter_encoder(network, "embeddings.");
    struct value *x = layer_embedding(network, network->ids, "word_embeddings");
    x = sum_of(network, x, layer_embedding(network, types, "token_type_embeddings"));
    x = sum_of(network, x, first_positions(network, "position_embeddings"));
    return run_post_norm_stack(network, &bert_stack, x, NULL);
}

static struct value *bert_classify(struct network *network, struct value *hidden)
{
    enter_encoder(network, "pooler.");
    struct value *x = layer_dense(network, token_at(network->graph, hidden, &dim_zero), "dense");

    enter_head(network);
    return layer_dense(network, build_unary(network->graph, FN_TANH, x), "classifier");
}

const struct architecture architecture_bert = {
    .model_types = {"bert"},
    .base = "bert.",
    .probe = "embeddings.word_embeddings.weight",
    .encode = bert_encode,
    .classify = bert_classify,
};
