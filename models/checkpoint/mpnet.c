/* mpnet.c: MPNet, which is RoBERTa with a bias for the distance between query and key. */
#include "models/checkpoint/distances.h"

/* transformers fixes all of these, whatever the config says. */
#define PADDING_ID 1
static const struct distance_buckets buckets = {32, 128};

static const struct post_norm_stack stack = {
    .projections = {"attention.attn.q", "attention.attn.k", "attention.attn.v"},
    .attention_output = "attention.attn.o",
    .attention_norm = "attention.LayerNorm",
    .up = "intermediate.dense",
    .down = "output.dense",
    .output_norm = "output.LayerNorm",
    .activation_key = "hidden_act",
    .epsilon_key = "layer_norm_eps",
};

static int64_t mpnet_reserved_positions(const struct settings *config)
{
    (void)config;
    return PADDING_ID + 1;
}

static struct value *mpnet_encode(struct network *network)
{
    enter_encoder(network, "embeddings.");
    struct value *x = layer_embedding(network, network->ids, "word_embeddings");
    x = sum_of(network, x, roberta_positions(network, PADDING_ID));

    enter_encoder(network, "encoder.");
    struct value *bias = distance_bias(network, "relative_attention_bias", buckets);
    return run_post_norm_stack(network, &stack, x, bias);
}

const struct architecture architecture_mpnet = {
    .base = "mpnet.",
    .probe = "embeddings.word_embeddings.weight",
    .layers = "encoder.layer.",
    .usual_positions = 512,
    .reserved_positions = mpnet_reserved_positions,
    .encode = mpnet_encode,
    .pool = bert_pool,
    .classify = roberta_classify,
    .predict_tokens = roberta_predict_tokens,
};
