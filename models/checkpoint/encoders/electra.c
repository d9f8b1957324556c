/* electra.c: ELECTRA, which is BERT with narrower embeddings and other heads. */
#include "models/checkpoint/architecture.h"

static struct value *electra_encode(struct network *network)
{
    const struct settings *config = network->config;
    struct value *x = normalize_embeddings(network, &bert_stack, bert_embed(network));
    if (setting_size(config, "embedding_size", 128) != setting_size(config, "hidden_size", 256)) {
        enter_encoder(network, "");
        x = layer_dense(network, x, "embeddings_project", WITH_BIAS);
    }
    return run_post_norm_layers(network, &bert_stack, x, NULL);
}

static struct value *electra_classify(struct network *network, struct value *hidden)
{
    enter_head(network);
    struct value *x = token_at(network->graph, hidden, &dim_zero);
    x = build_unary(network->graph, FN_GELU,
                    layer_dense(network, x, "classifier.dense", WITH_BIAS));
    return layer_dense(network, x, "classifier.out_proj", WITH_BIAS);
}

static struct value *electra_predict_tokens(struct network *network, struct value *hidden)
{
    static const struct vocabulary_layer last = {"generator_lm_head", "embeddings.word_embeddings",
                                                 NULL};
    enter_head(network);
    struct value *x = layer_dense(network, hidden, "generator_predictions.dense", WITH_BIAS);
    x = layer_norm(network, build_unary(network->graph, FN_GELU, x),
                   "generator_predictions.LayerNorm", WITH_BIAS,
                   post_norm_epsilon(network, &bert_stack));
    return layer_vocabulary(network, x, &last, WITH_BIAS);
}

const struct architecture architecture_electra = {
    .base = "electra.",
    .probe = "embeddings.word_embeddings.weight",
    .layers = "encoder.layer.",
    /* Google's checkpoints project their embeddings even where nothing reads the result. */
    .leftovers = (const char *const[]){"discriminator_predictions.", "generator_predictions.",
                                       "generator_lm_head.", "embeddings_project.", NULL},
    .usual_positions = 512,
    .encode = electra_encode,
    .classify = electra_classify,
    .predict_tokens = electra_predict_tokens,
};
