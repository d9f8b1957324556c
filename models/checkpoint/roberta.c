/* roberta.c: RoBERTa and XLM-R, which are BERT with other positions and another head. */
#include "models/checkpoint/architecture.h"

static int64_t padding_id_of(const struct network *network)
{
    return setting_count(network->config, "pad_token_id", 1);
}

static int64_t roberta_reserved_positions(const struct network *network)
{
    return padding_id_of(network) + 1;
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
    struct value *type = graph_size(network->graph, &dim_zero);

    enter_encoder(network, "embeddings.");
    struct value *x = layer_embedding(network, network->ids, "word_embeddings");
    x = sum_of(network, x, layer_embedding(network, type, "token_type_embeddings"));
    x = sum_of(network, x, roberta_positions(network, padding_id_of(network)));
    return run_post_norm_stack(network, &bert_stack, x, NULL);
}

struct value *roberta_classify(struct network *network, struct value *hidden)
{
    enter_head(network);
    struct value *x = token_at(network->graph, hidden, &dim_zero);
    x = build_unary(network->graph, FN_TANH, layer_dense(network, x, "classifier.dense"));
    return layer_dense(network, x, "classifier.out_proj");
}

const struct architecture architecture_roberta = {
    .model_types = {"roberta", "xlm-roberta"},
    .base = "roberta.",
    .probe = "embeddings.word_embeddings.weight",
    .reserved_positions = roberta_reserved_positions,
    .encode = roberta_encode,
    .classify = roberta_classify,
};
