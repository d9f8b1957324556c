/* distilbert.c: DistilBERT, which is BERT under other names and with no token types. */
#include "models/checkpoint/architecture.h"

static const struct post_norm_stack stack = {
    .projections = {"attention.q_lin", "attention.k_lin", "attention.v_lin"},
    .attention_output = "attention.out_lin",
    .attention_norm = "sa_layer_norm",
    .up = "ffn.lin1",
    .down = "ffn.lin2",
    .output_norm = "output_layer_norm",
    .activation_key = "activation",
};

static struct value *distilbert_encode(struct network *network)
{
    enter_encoder(network, "embeddings.");
    struct value *x = layer_embedding(network, network->ids, "word_embeddings");
    x = sum_of(network, x, first_positions(network, "position_embeddings"));
    return run_post_norm_stack(network, &stack, x, NULL);
}

static struct value *distilbert_classify(struct network *network, struct value *hidden)
{
    enter_head(network);
    struct value *x = token_at(network->graph, hidden, &dim_zero);
    x = build_unary(network->graph, FN_RELU, layer_dense(network, x, "pre_classifier", WITH_BIAS));
    return layer_dense(network, x, "classifier", WITH_BIAS);
}

static struct value *distilbert_predict_tokens(struct network *network, struct value *hidden)
{
    static const struct vocabulary_layer last = {"vocab_projector", "embeddings.word_embeddings",
                                                 NULL};
    enter_head(network);
    struct value *x = layer_dense(network, hidden, "vocab_transform", WITH_BIAS);
    x = layer_activation(network, x, stack.activation_key, "gelu");
    x = layer_norm(network, x, "vocab_layer_norm", WITH_BIAS, 1e-12);
    return layer_vocabulary(network, x, &last, WITH_BIAS);
}

const struct architecture architecture_distilbert = {
    .base = "distilbert.",
    .probe = "embeddings.word_embeddings.weight",
    .layers = "transformer.layer.",
    .layer_count_key = "n_layers",
    .head_count_key = "n_heads",
    .usual_positions = 512,
    .encode = distilbert_encode,
    .classify = distilbert_classify,
    .predict_tokens = distilbert_predict_tokens,
};
