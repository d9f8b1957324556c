/* bert.c: BERT, and the stack of layers that its descendants share. */
#include "models/checkpoint/architecture.h"

#define USUAL_EPSILON 1e-12

double post_norm_epsilon(const struct network *network, const struct post_norm_stack *stack)
{
    double usual = stack->usual_epsilon != 0 ? stack->usual_epsilon : USUAL_EPSILON;
    return stack->epsilon_key ? setting_real(network->config, stack->epsilon_key, usual) : usual;
}

void project_post_norm_heads(struct network *network, const struct post_norm_stack *stack,
                             struct value *x, struct value *qkv[3])
{
    int64_t heads = head_count(network);
    for (int i = 0; i < 3; i++)
        qkv[i] =
            as_heads(network, layer_dense(network, x, stack->projections[i], WITH_BIAS), heads);
}

struct value *finish_post_norm_layer(struct network *network, const struct post_norm_stack *stack,
                                     struct value *x, struct value *attended)
{
    double epsilon = post_norm_epsilon(network, stack);
    struct value *y = layer_dense(network, attended, stack->attention_output, WITH_BIAS);
    x = layer_norm(network, sum_of(network, y, x), stack->attention_norm, WITH_BIAS, epsilon);

    y = layer_activation(network, layer_dense(network, x, stack->up, WITH_BIAS),
                         stack->activation_key, "gelu");
    y = layer_dense(network, y, stack->down, WITH_BIAS);
    return layer_norm(network, sum_of(network, y, x), stack->output_norm, WITH_BIAS, epsilon);
}

struct value *normalize_embeddings(struct network *network, const struct post_norm_stack *stack,
                                   struct value *embeddings)
{
    setting_require(network->config, "position_embedding_type", "absolute");
    setting_forbid(network->config, "is_decoder");
    setting_forbid(network->config, "is_causal");

    enter_encoder(network, "embeddings.");
    return layer_norm(network, embeddings, "LayerNorm", WITH_BIAS,
                      post_norm_epsilon(network, stack));
}

struct value *run_post_norm_layers(struct network *network, const struct post_norm_stack *stack,
                                   struct value *x, struct value *bias)
{
    int64_t layers = layer_count(network);
    for (int i = 0; i < layers && graph_is_ok(network->graph); i++) {
        struct value *qkv[3];
        enter_layer(network, i);
        project_post_norm_heads(network, stack, x, qkv);
        x = finish_post_norm_layer(network, stack, x,
                                   attend(network, qkv, bias, ATTENTION_OVER_ALL));
    }
    return x;
}

struct value *run_post_norm_stack(struct network *network, const struct post_norm_stack *stack,
                                  struct value *embeddings, struct value *bias)
{
    return run_post_norm_layers(network, stack, normalize_embeddings(network, stack, embeddings),
                                bias);
}

const struct post_norm_stack bert_stack = {
    .projections = {"attention.self.query", "attention.self.key", "attention.self.value"},
    .attention_output = "attention.output.dense",
    .attention_norm = "attention.output.LayerNorm",
    .up = "intermediate.dense",
    .down = "output.dense",
    .output_norm = "output.LayerNorm",
    .activation_key = "hidden_act",
    .epsilon_key = "layer_norm_eps",
};

struct value *bert_embed(struct network *network)
{
    struct value *types =
        graph_input(network->graph, "token_type_ids", DT_I64, &network->ids->shape);

    enter_encoder(network, "embeddings.");
    struct value *x = layer_embedding(network, network->ids, "word_embeddings");
    x = sum_of(network, x, layer_embedding(network, types, "token_type_embeddings"));
    return sum_of(network, x, first_positions(network, "position_embeddings"));
}

static struct value *bert_encode(struct network *network)
{
    return run_post_norm_stack(network, &bert_stack, bert_embed(network), NULL);
}

struct value *bert_pool(struct network *network, struct value *hidden)
{
    enter_encoder(network, "pooler.");
    struct value *x = token_at(network->graph, hidden, &dim_zero);
    return build_unary(network->graph, FN_TANH, layer_dense(network, x, "dense", WITH_BIAS));
}

struct value *bert_classify(struct network *network, struct value *hidden)
{
    struct value *x = bert_pool(network, hidden);
    enter_head(network);
    return layer_dense(network, x, "classifier", WITH_BIAS);
}

struct value *bert_predict_tokens(struct network *network, struct value *hidden)
{
    static const struct vocabulary_layer last = {"cls.predictions.decoder",
                                                 "embeddings.word_embeddings", "cls.predictions"};
    enter_head(network);
    struct value *x = layer_dense(network, hidden, "cls.predictions.transform.dense", WITH_BIAS);
    x = layer_activation(network, x, "hidden_act", "gelu");
    x = layer_norm(network, x, "cls.predictions.transform.LayerNorm", WITH_BIAS,
                   setting_real(network->config, "layer_norm_eps", USUAL_EPSILON));
    return layer_vocabulary(network, x, &last, WITH_BIAS);
}

const struct architecture architecture_bert = {
    .base = "bert.",
    .probe = "embeddings.word_embeddings.weight",
    .layers = "encoder.layer.",
    .usual_positions = 512,
    .encode = bert_encode,
    .pool = bert_pool,
    .classify = bert_classify,
    .predict_tokens = bert_predict_tokens,
};
