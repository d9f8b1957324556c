/* tables.c: which tensors of an encoder-decoder's file stand for which. One matrix may embed the
 * tokens of both stacks and be the head too, and files keep it under any of its four names. */
#include "base/macros.h"
#include "models/checkpoint/seq2seq/layers.h"

/* As in transformers, two matrices that should be tied and that differ stay apart. */
static const char *own_or_shared(struct network *network, const char *own, const char *shared)
{
    struct graph *graph = network->graph;
    bool is_shared = own == shared || !has_weight(network, own, "weight") ||
                     weights_are_equal(network->weights, graph, graph_text(graph, "%s.weight", own),
                                       graph_text(graph, "%s.weight", shared));
    return is_shared ? shared : own;
}

struct token_tables seq2seq_name_tables(struct network *network, const struct seq2seq_spec *spec)
{
    struct graph *graph = network->graph;
    const char *encoder = graph_text(graph, "%sencoder.embed_tokens", network->base);
    const char *decoder = graph_text(graph, "%sdecoder.embed_tokens", network->base);
    const char *names[] = {graph_text(graph, "%sshared", network->base), encoder, decoder,
                           spec->is_tied ? spec->head : decoder};

    enter_head(network);
    const char *shared = decoder;
    for (size_t i = COUNT_OF(names); i-- > 0;)
        if (has_weight(network, names[i], "weight"))
            shared = names[i];

    return (struct token_tables){
        .encoder = own_or_shared(network, encoder, shared),
        .decoder = own_or_shared(network, decoder, shared),
        .head = spec->is_tied ? own_or_shared(network, spec->head, shared) : spec->head,
    };
}

void seq2seq_take_leftovers(struct network *network)
{
    static const char *const leftovers[] = {
        "encoder.version",
        "decoder.version",
        "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",
    };

    for (size_t i = 0; i < COUNT_OF(leftovers); i++) {
        const char *name = graph_text(network->graph, "%s%s", network->base, leftovers[i]);
        if (weights_has(network->weights, name))
            weights_take(network->weights, network->graph, name, NULL, &(struct stored_tensor){0});
    }
}
