/* embedder.c: the Llama, Qwen and Gemma 3 decoders as embedders and classifiers, which take a whole
 * text at once and need no cache. */
#include "models/checkpoint/decoder/layers.h"

static struct value *llama_encode(struct network *network)
{
    struct decoder_spec spec;
    spec_from_config(network->config, &spec);
    if (!graph_is_ok(network->graph))
        return &network->graph->dummy;

    enter_encoder(network, "");
    struct projection table = {spec.names->embedding, spec.size.vocabulary};
    return decoder_run(network, &spec, look_up(network, table, spec.size.width, network->ids),
                       NULL);
}

/* Scores the last token that is not the padding token, which is often the end token too. */
static struct value *llama_classify(struct network *network, struct value *hidden)
{
    struct value *counts =
        is_not_padding(network, setting_count(network->config, "pad_token_id", -1));
    struct value *last = last_marked_token(network, hidden, counts);

    enter_head(network);
    return layer_dense(network, last, "score", NO_BIAS);
}

/* Reads only that token's row of the head. */
static struct value *llama_logit_of(struct network *network, struct value *last, int64_t token)
{
    struct graph *graph = network->graph;
    struct decoder_spec spec;
    spec_from_config(network->config, &spec);
    if (!graph_is_ok(graph))
        return &graph->dummy;
    if (spec.logit_cap != 0)
        setting_refuse(network->config, "final_logit_softcapping");

    const char *head = graph_text(graph, "%s.weight", spec.names->head);
    if (spec.is_tied && !weights_has(network->weights, head))
        head = graph_text(graph, "%s%s.weight", network->base, spec.names->embedding);

    struct value *row =
        build_cast(graph, weights_load_row(network->weights, graph, head, token), DT_F32);
    return build_reduce(graph, build_binary(graph, FN_MUL, last, row),
                        (struct reduce_attrs){REDUCE_SUM, 1U << 1});
}

const struct architecture architecture_llama = {
    .base = "model.",
    .probe = "embed_tokens.weight",
    .layers = "layers.",
    .usual_positions = 2048,
    .has_relative_positions = true,
    .encode = llama_encode,
    .classify = llama_classify,
    .logit_of = llama_logit_of,
};

const struct architecture architecture_qwen = {
    .base = "model.",
    .probe = "embed_tokens.weight",
    .layers = "layers.",
    .usual_positions = 32768,
    .has_relative_positions = true,
    .encode = llama_encode,
    .classify = llama_classify,
    .logit_of = llama_logit_of,
};

const struct architecture architecture_gemma3 = {
    .base = "model.",
    .probe = "embed_tokens.weight",
    .layers = "layers.",
    .usual_positions = 131072,
    .has_relative_positions = true,
    .overflows_f16 = true,
    .encode = llama_encode,
    .classify = llama_classify,
    .logit_of = llama_logit_of,
};
