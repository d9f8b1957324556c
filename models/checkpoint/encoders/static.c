/* static.c: sentence-transformers' StaticEmbedding, which stands in the place of a transformer. A
 * text's vector is the mean of one row for each of its tokens.
 *
 * Model2Vec saves the same under other names, and may have tokens share rows, each with a weight of
 * its own. */
#include <string.h>

#include "base/macros.h"
#include "graph/ops/embedding_bag.h"
#include "models/checkpoint/checkpoint.h"
#include "text/tokenizer/folder.h"

enum status static_load_tokenizer(struct checkpoint *checkpoint, struct error *err)
{
    struct text_info *info = &checkpoint->draft.info;
    struct tokenizer_description description;
    TRY(folder_describe_file(checkpoint->transformer_folder, &description, err));

    /* The module asks for no special tokens. */
    json_object_del(description.spec, "post_processor");
    info->max_tokens = MIN(description.traits.max_tokens, MOST_TOKENS);
    checkpoint->draft.takes_empty_texts = true;

    enum status status = tokenizer_build(&description, &info->tokenizer, err);
    if (status != ST_OK)
        error_prefix(err, "%s/tokenizer.json", checkpoint->transformer_folder);
    return status;
}

/* The row of each token. */
static struct value *load_mapping(struct graph *graph, const struct safetensors_tensor *tensor)
{
    enum dtype dtype = strcmp(tensor->type, "I32") == 0   ? DT_I32
                       : strcmp(tensor->type, "I64") == 0 ? DT_I64
                                                          : DT_NONE;
    uint64_t size_bytes = (uint64_t)shape_elements(&tensor->shape) * dtype_size(dtype);
    if (dtype == DT_NONE || size_bytes != tensor->size_bytes)
        return graph_fail(graph, ST_INVALID, "tensor '%s' is %.20s, and must hold I32 or I64",
                          tensor->name, tensor->type);

    struct blob *blob = blob_create(size_bytes);
    if (!blob)
        return graph_fail(graph, ST_UNAVAILABLE, "out of memory");

    struct error cause;
    enum status status = file_read(tensor->file, tensor->offset, blob->data, size_bytes, &cause);
    struct value *mapping = status == ST_OK ? graph_constant(graph, dtype, &tensor->shape, blob)
                                            : graph_fail(graph, status, "%s", cause.text);
    blob_release(&blob);
    return mapping;
}

static struct value *sum_as_model2vec(struct network *network)
{
    struct graph *graph = network->graph;
    struct value *rows = network->ids, *weights = NULL;
    const struct safetensors_tensor *mapping =
        safetensors_take(&network->weights->safetensors, "mapping");
    if (mapping)
        rows = build_gather(graph, &op_gather, load_mapping(graph, mapping), network->ids, 0);
    if (weights_has(network->weights, "weights"))
        weights =
            build_gather(graph, &op_gather, load_weight(network, "weights", NULL), network->ids, 0);
    return build_embedding_bag(graph, load_as_stored(network, "embeddings", NULL), rows, weights);
}

struct value *static_build(struct checkpoint *checkpoint)
{
    struct graph *graph = checkpoint->graph;
    checkpoint->model_config.precision = PRECISION_F32;
    graph_limit(graph, "tokens", (int64_t)checkpoint->draft.info.max_tokens);

    struct network network = {graph, .weights = &checkpoint->weights, .prefix = "",
                              .length = graph_symbol(graph, "tokens")};
    network.ids =
        graph_input(graph, "input_ids", DT_I64, &(struct dims){2, {&dim_one, network.length}});

    struct value *sum =
        has_weight(&network, "embeddings", NULL)
            ? sum_as_model2vec(&network)
            : build_embedding_bag(graph, load_as_stored(&network, "embedding", "weight"),
                                  network.ids, NULL);

    /* A text with no tokens gets zeros. */
    struct value *count = graph_size(graph, dim_max(graph->dims, network.length, &dim_one));
    struct value *mean = build_binary(graph, FN_DIV, sum, build_cast(graph, count, DT_F32));

    const char *unused = weights_find_unused(network.weights, NULL, NULL);
    graph->scope = NULL;
    if (unused)
        graph_fail(graph, ST_UNSUPPORTED,
                   "%s: the weights hold '%.200s', which is no part of a static embedding",
                   checkpoint->transformer_folder, unused);
    return mean;
}
