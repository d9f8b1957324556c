/* splade.c: the modules of a sparse embedder.
 *
 * SPLADE pools the logits of a masked language model into a weight for each token of the
 * vocabulary. In its inference-free form, a Router sends only documents that way, and a query is
 * just a stored weight for each of its tokens. */
#include <string.h>

#include "models/checkpoint/buildable.h"
#include "models/checkpoint/checkpoint.h"

/* SpladePooling */

static struct value *saturate(const struct settings *config, struct value *logits)
{
    struct graph *graph = config->graph;
    struct value *x = build_unary(graph, FN_LOG1P, build_unary(graph, FN_RELU, logits));
    if (setting_is(config, "activation_function", "log1p_relu"))
        return build_unary(graph, FN_LOG1P, x);

    setting_require(config, "activation_function", "relu");
    return x;
}

struct value *splade_pool(const struct settings *config, struct value *logits)
{
    static const char *const known[] = {"pooling_strategy",    "activation_function",
                                        "embedding_dimension", "word_embedding_dimension",
                                        "chunk_size",          NULL};
    settings_refuse_others(config, known);
    if (setting_is(config, "pooling_strategy", "sum"))
        return pool_tokens(config->graph, saturate(config, logits), REDUCE_SUM);

    /* Saturating keeps the order, so only the largest logits need it. */
    setting_require(config, "pooling_strategy", "max");
    return saturate(config, pool_tokens(config->graph, logits, REDUCE_MAX));
}

/* Router */

/* One route's modules, in the form of modules.json. The caller closes the result. */
static struct settings list_route(const struct settings *router, const char *route)
{
    struct settings routes = settings_child(router, "structure");
    struct settings types = settings_child(router, "types");
    const json_t *names = setting_json(&routes, route);
    struct settings list = {router->graph, router->path, json_array()};

    bool has_memory = list.json != NULL;
    for (size_t i = 0; i < json_array_size(names) && has_memory; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        json_t *entry = json_pack("{ss?ss}", "path", name, "type",
                                  name ? setting_string(&types, name, "") : "");
        has_memory = json_array_append_new(list.json, entry) == 0;
    }

    if (!has_memory)
        graph_fail(router->graph, ST_UNAVAILABLE, "out of memory");
    return list;
}

static const char *read_default_route(const struct settings *router)
{
    static const char *const known[] = {"default_route", "allow_empty_key", NULL};
    struct settings parameters = settings_child(router, "parameters");
    settings_refuse_others(&parameters, known);

    const char *first = json_object_iter_key(json_object_iter(setting_json(router, "structure")));
    const char *route = setting_string(&parameters, "default_route", first ? first : "");
    return strcmp(route, "query") == 0 ? "query" : "document";
}

void splade_follow_router(struct checkpoint *checkpoint)
{
    struct graph *graph = checkpoint->graph;
    struct settings *modules = &checkpoint->modules;
    if (!modules_have_class(modules, 0, "Router"))
        return;

    const char *folder = modules_folder(modules, 0, checkpoint->folder);
    struct settings router = settings_open(graph, folder, ROUTER_CONFIG);
    struct settings queries = list_route(&router, "query");
    struct settings documents = list_route(&router, "document");

    bool is_known = setting_is(&checkpoint->options, "model_type", "SparseEncoder") &&
                    json_array_size(modules->json) == 1 && json_array_size(queries.json) == 1 &&
                    json_object_size(setting_json(&router, "structure")) == 2 &&
                    modules_have_class(&queries, 0, "SparseStaticEmbedding");
    if (!is_known)
        graph_fail(graph, ST_UNSUPPORTED,
                   "%s: tensord follows a Router only as a SparseEncoder's one module, with a "
                   "SparseStaticEmbedding for 'query' and a transformer for 'document'; save "
                   "each route as a model of its own",
                   router.path);

    checkpoint->query_folder = modules_folder(&queries, 0, folder);
    checkpoint->draft.info.default_task = read_default_route(&router);
    checkpoint->folder = folder;
    settings_close(modules);
    *modules = documents;
    settings_close(&queries);
    settings_close(&router);
}

/* SparseStaticEmbedding */

static void copy_query_weights(struct checkpoint *checkpoint, struct weights *weights,
                               int64_t token_count)
{
    struct graph *graph = checkpoint->graph;
    struct text_draft *draft = &checkpoint->draft;
    struct stored_tensor stored;
    if (!weights_take(weights, graph, "weight", &(struct shape){1, {token_count}}, &stored))
        return;

    struct value *value = weights_load(weights, graph, "weight");
    float *copy = ARENA_NEW(&draft->arena, float, (size_t)token_count);
    if (!copy)
        graph_fail(graph, ST_UNAVAILABLE, "out of memory");
    if (!copy || !graph_is_ok(graph))
        return;

    struct tensor tensor = value_tensor(value);
    for (int64_t id = 0; id < token_count; id++)
        copy[id] = (float)element_load_double(tensor.data, tensor.dtype, id);
    draft->sparse.query_weights = copy;
}

static enum status load_query_route(struct checkpoint *checkpoint, struct error *err)
{
    const char *folder = checkpoint->query_folder;
    struct text_draft *draft = &checkpoint->draft;
    TRY(tokenizer_load(folder, &draft->sparse.query_tokenizer, err));
    size_t token_count = tokenizer_vocabulary_size(draft->sparse.query_tokenizer);
    if (token_count > (size_t)draft->info.width)
        return fail(err, ST_INVALID, "%s: its tokenizer has %zu tokens, and a vector only %lld",
                    folder, token_count, (long long)draft->info.width);

    struct weights weights = {0};
    enum status status = safetensors_open(&weights.safetensors, folder, err);
    if (status == ST_OK)
        copy_query_weights(checkpoint, &weights, (int64_t)token_count);
    weights_close(&weights);
    return status;
}

void splade_read(struct checkpoint *checkpoint)
{
    checkpoint->draft.sparse.max_active_dimensions =
        setting_size(&checkpoint->options, "max_active_dims", 0);
    if (!checkpoint->query_folder)
        return;

    static const char *const known[] = {"frozen", NULL};
    struct settings config =
        settings_open(checkpoint->graph, checkpoint->query_folder, "config.json");
    settings_refuse_others(&config, known);
    settings_close(&config);
    task_mark_prompt(checkpoint, "query", "");
    task_mark_prompt(checkpoint, "document", "");

    struct error err;
    enum status status = load_query_route(checkpoint, &err);
    if (status != ST_OK)
        graph_fail(checkpoint->graph, status, "%s", err.text);
}
