/* classifier.c: BART as a classifier, such as those for zero-shot, or as an embedder. Both stacks
 * take the whole text at once, and need no cache. */
#include "models/checkpoint/seq2seq/layers.h"

/* The decoder reads each token one position late, after its start token. */
static struct value *shift_ids(struct network *network, int64_t start_id)
{
    struct graph *graph = network->graph;
    struct value *start = build_reshape(graph, graph_scalar(graph, DT_I64, (double)start_id),
                                        &(struct dims){2, {&dim_one, &dim_one}});
    struct value *longer = build_concat(graph, (struct value *[]){start, network->ids}, 2, 1);
    return build_slice(graph, longer, 1, &dim_zero, network->length, 1);
}

static struct value *bart_encode(struct network *network)
{
    struct seq2seq_spec spec;
    seq2seq_spec_from_config(network->config, &spec);
    int64_t start_id =
        setting_count(network->config, "decoder_start_token_id", spec.usual_start_id);
    if (!graph_is_ok(network->graph))
        return &network->graph->dummy;

    seq2seq_take_leftovers(network);
    struct token_tables tables = seq2seq_name_tables(network, &spec);
    struct value *x = seq2seq_embed(network, &spec, tables.encoder, network->ids);
    struct value *source = seq2seq_encode(network, &spec, x);

    x = seq2seq_embed(network, &spec, tables.decoder, shift_ids(network, start_id));
    return seq2seq_decode_text(network, &spec, x, source);
}

/* Scores the last end token. */
static struct value *bart_classify(struct network *network, struct value *hidden)
{
    struct graph *graph = network->graph;
    struct value *end =
        graph_scalar(graph, DT_I64, (double)setting_count(network->config, "eos_token_id", 2));
    struct value *is_end =
        build_cast(graph, build_binary(graph, FN_EQUAL, network->ids, end), DT_I64);
    struct value *x = last_marked_token(network, hidden, is_end);

    enter_head(network);
    x = build_unary(graph, FN_TANH,
                    layer_dense(network, x, "classification_head.dense", WITH_BIAS));
    return layer_dense(network, x, "classification_head.out_proj", WITH_BIAS);
}

const struct architecture architecture_bart = {
    .base = "model.",
    .probe = "encoder.embed_positions.weight",
    .layers = "encoder.layers.",
    .layer_count_key = "encoder_layers",
    .usual_positions = 1024,
    .encode = bart_encode,
    .classify = bart_classify,
};
