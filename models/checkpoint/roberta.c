/* roberta.c: RoBERTa, XLM-R and CamemBERT, which are BERT with other positions and another head. */
#include "models/checkpoint/architecture.h"

static int64_t padding_id_of(const struct settings *config)
{
    return setting_count(config, "pad_token_id", 1);
}

static int64_t roberta_reserved_positions(const struct settings *config)
{
    return padding_id_of(config) + 1;
}

/* Nothing is padded here, but a text can spell the padding token out. */
struct value *roberta_positions(struct network *network, int64_t padding_id)
{
    struct graph *graph = network->graph;
    struct value *counts = is_not_padding(network, padding_id);
    struct value *running = build_cumsum(graph, counts, (struct cumsum_attrs){.axis = 1});
    struct value *positions = sum_of(network, build_binary(graph, FN_MUL, running, counts),
                                     graph_scalar(graph, DT_I64, (double)padding_id));
    return layer_embedding(network, positions, "position_embeddings");
}

static struct value *roberta_encode(struct network *network)
{
    enter_encoder(network, "embeddings.");
    struct value *x = layer_embedding(network, network->ids, "word_embeddings");
    x = add_token_types(network, x, setting_count(network->config, "type_vocab_size", 2));
    x = sum_of(network, x, roberta_positions(network, padding_id_of(network->config)));
    return run_post_norm_stack(network, &bert_stack, x, NULL);
}

struct value *roberta_classify(struct network *network, struct value *hidden)
{
    enter_head(network);
    struct value *x = token_at(network->graph, hidden, &dim_zero);
    x = build_unary(network->graph, FN_TANH,
                    layer_dense(network, x, "classifier.dense", WITH_BIAS));
    return layer_dense(network, x, "classifier.out_proj", WITH_BIAS);
}

struct value *roberta_predict_tokens(struct network *network, struct value *hidden)
{
    static const struct vocabulary_layer last = {"lm_head.decoder", "embeddings.word_embeddings",
                                                 "lm_head"};
    enter_head(network);
    struct value *x = layer_dense(network, hidden, "lm_head.dense", WITH_BIAS);
    x = layer_norm(network, build_unary(network->graph, FN_GELU, x), "lm_head.layer_norm",
                   WITH_BIAS, setting_real(network->config, "layer_norm_eps", 1e-12));
    return layer_vocabulary(network, x, &last, WITH_BIAS);
}

const struct architecture architecture_roberta = {
    .base = "roberta.",
    .probe = "embeddings.word_embeddings.weight",
    .layers = "encoder.layer.",
    .usual_positions = 512,
    .reserved_positions = roberta_reserved_positions,
    .encode = roberta_encode,
    .pool = bert_pool,
    .classify = roberta_classify,
    .predict_tokens = roberta_predict_tokens,
};
