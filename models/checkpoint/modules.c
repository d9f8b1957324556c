#include "models/checkpoint/modules.h"

#include <string.h>

#include "base/macros.h"
#include "models/checkpoint/architecture.h"

/* Pooling. Each mode takes the tokens from `first` on. */

static const struct dim *length_of(const struct value *tokens)
{
    return dims_from_end(&tokens->shape, -2);
}

static struct value *as_float(struct graph *graph, const struct dim *size)
{
    return build_cast(graph, graph_size(graph, size), DT_F32);
}

static struct value *pool_first(struct graph *graph, struct value *tokens, const struct dim *first)
{
    (void)first;
    return token_at(graph, tokens, &dim_zero);
}

static struct value *pool_last(struct graph *graph, struct value *tokens, const struct dim *first)
{
    (void)first;
    return token_at(graph, tokens, dim_sub(graph->dims, length_of(tokens), &dim_one));
}

static struct value *pool_max(struct graph *graph, struct value *tokens, const struct dim *first)
{
    (void)first;
    return pool_tokens(graph, tokens, REDUCE_MAX);
}

static struct value *pool_mean(struct graph *graph, struct value *tokens, const struct dim *first)
{
    (void)first;
    return pool_tokens(graph, tokens, REDUCE_MEAN);
}

static struct value *pool_by_root(struct graph *graph, struct value *tokens,
                                  const struct dim *first)
{
    (void)first;
    struct value *root = build_unary(graph, FN_SQRT, as_float(graph, length_of(tokens)));
    return build_binary(graph, FN_DIV, pool_tokens(graph, tokens, REDUCE_SUM), root);
}

/* A token weighs as much as its position, counted from 1. */
static struct value *pool_weighted(struct graph *graph, struct value *tokens,
                                   const struct dim *first)
{
    struct value *start = as_float(graph, dim_add(graph->dims, first, &dim_one));
    struct value *weights =
        build_range(graph, start, graph_scalar(graph, DT_F32, 1), length_of(tokens));
    weights =
        build_reshape(graph, weights, &(struct dims){3, {&dim_one, length_of(tokens), &dim_one}});

    struct value *sum =
        pool_tokens(graph, build_binary(graph, FN_MUL, tokens, weights), REDUCE_SUM);
    return build_binary(graph, FN_DIV, sum, pool_tokens(graph, weights, REDUCE_SUM));
}

/* In the order in which the old flags join their results. */
static const struct pooling {
    const char *mode, *old_flag, *shown;
    struct value *(*pool)(struct graph *graph, struct value *tokens, const struct dim *first);
} poolings[] = {
    {"cls", "pooling_mode_cls_token", "cls", pool_first},
    {"max", "pooling_mode_max_tokens", "max", pool_max},
    {"mean", "pooling_mode_mean_tokens", "mean", pool_mean},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len", pool_by_root},
    {"weightedmean", "pooling_mode_weightedmean_tokens", "weighted_mean", pool_weighted},
    {"lasttoken", "pooling_mode_lasttoken", "last_token", pool_last},
};

static const struct pooling *find_pooling(const char *mode)
{
    for (size_t i = 0; mode && i < COUNT_OF(poolings); i++)
        if (strcmp(poolings[i].mode, mode) == 0)
            return &poolings[i];
    return NULL;
}

/* Returns how many there are; 0 only after a failure. */
static size_t read_poolings(const struct settings *config, const struct pooling **chosen)
{
    const json_t *modes = setting_json(config, "pooling_mode");
    size_t count = 0;
    if (!modes) {
        for (size_t i = 0; i < COUNT_OF(poolings); i++)
            if (setting_bool(config, poolings[i].old_flag, false))
                chosen[count++] = &poolings[i];
        if (count == 0)
            chosen[count++] = find_pooling("mean");
        return count;
    }

    size_t listed = json_is_array(modes) ? json_array_size(modes) : 1;
    for (; count < MIN(listed, COUNT_OF(poolings)); count++) {
        const json_t *mode = json_is_array(modes) ? json_array_get(modes, count) : modes;
        if (!(chosen[count] = find_pooling(json_string_value(mode))))
            break;
    }

    if (count > 0 && count == listed)
        return count;
    setting_refuse(config, "pooling_mode");
    return 0;
}

/* The first token after the prompt, which each request tells. One token always stays. */
static const struct dim *end_of_prompt(struct graph *graph, const struct dim *length)
{
    struct dim_table *dims = graph->dims;
    const struct value *count = graph_input(graph, "prompt_tokens", DT_I64, &(struct dims){0});
    if (!count->contents)
        return &dim_zero;
    return dim_max(dims, dim_min(dims, count->contents[0], dim_sub(dims, length, &dim_one)),
                   &dim_zero);
}

static struct value *apply_pooling(const struct settings *config, const char *folder,
                                   struct value *hidden, struct text_draft *draft)
{
    (void)folder;
    struct graph *graph = config->graph;
    const struct pooling *chosen[COUNT_OF(poolings)];
    size_t count = read_poolings(config, chosen);
    if (count == 0)
        return &graph->dummy;

    const struct dim *length = length_of(hidden);
    const struct dim *first =
        setting_bool(config, "include_prompt", true) ? &dim_zero : end_of_prompt(graph, length);
    struct value *tokens =
        build_slice(graph, hidden, 1, first, dim_sub(graph->dims, length, first), 1);

    struct value *parts[COUNT_OF(poolings)];
    for (size_t i = 0; i < count; i++)
        parts[i] = chosen[i]->pool(graph, tokens, first);
    draft->info.pooling = chosen[0]->shown;
    return build_concat(graph, parts, count, 1);
}

/* The other modules */

static const char *last_word(const char *dotted)
{
    const char *dot = strrchr(dotted, '.');
    return dot ? dot + 1 : dotted;
}

static enum function dense_activation(const struct settings *config)
{
    static const char *const classes[FN_COUNT] = {
        [FN_COPY] = "Identity", [FN_TANH] = "Tanh",       [FN_RELU] = "ReLU",
        [FN_GELU] = "GELU",     [FN_SIGMOID] = "Sigmoid",
    };
    const char *name = last_word(setting_string(config, "activation_function", "Tanh"));
    for (int function = 0; function < FN_COUNT; function++)
        if (classes[function] && strcmp(classes[function], name) == 0)
            return (enum function)function;

    setting_refuse(config, "activation_function");
    return FN_COPY;
}

static struct value *apply_dense(const struct settings *config, const char *folder, struct value *x,
                                 struct text_draft *draft)
{
    (void)draft;
    struct graph *graph = config->graph;
    setting_require(config, "module_input_name", "sentence_embedding");
    setting_require(config, "module_output_name", "sentence_embedding");

    struct error cause;
    struct safetensors weights;
    enum status status = safetensors_open(&weights, folder, &cause);
    if (status != ST_OK)
        graph_fail(graph, status, "%s%s", cause.text,
                   status == ST_NOT_FOUND ? "; " PICKLE_ADVICE : "");

    struct network network = {.graph = graph, .config = config, .weights = &weights, .prefix = ""};
    struct value *y =
        build_unary(graph, dense_activation(config), layer_dense(&network, x, "linear"));
    if (setting_bool(config, "use_residual", false)) {
        bool is_projected = has_weight(&network, "residual", "weight");
        y = sum_of(&network, y, is_projected ? layer_dense(&network, x, "residual") : x);
    }

    safetensors_close(&weights);
    return y;
}

/* The host does it, after the graph, since a request may turn it off or shorten the vector first.
 */
static struct value *apply_normalize(const struct settings *config, const char *folder,
                                     struct value *x, struct text_draft *draft)
{
    (void)config, (void)folder;
    draft->info.normalizes = true;
    return x;
}

static const struct module_kind {
    const char *class_name;
    int input_rank;
    bool needs_config;
    struct value *(*apply)(const struct settings *config, const char *folder, struct value *x,
                           struct text_draft *draft);
} module_kinds[] = {
    {"Pooling", 3, true, apply_pooling},
    {"Dense", 2, true, apply_dense},
    {"Normalize", 2, false, apply_normalize},
};

/* modules.json */

static struct settings module_at(const struct settings *modules, size_t index)
{
    return (struct settings){modules->graph, modules->path, json_array_get(modules->json, index)};
}

/* A class of that name in another package could do anything. */
static bool is_class(const struct settings *module, const char *class_name)
{
    const char *type = setting_string(module, "type", "");
    const char *package = "sentence_transformers.";
    return strncmp(type, package, strlen(package)) == 0 && strcmp(last_word(type), class_name) == 0;
}

static const char *folder_of(const struct settings *module, const char *folder)
{
    const char *path = setting_string(module, "path", "");
    if (path_leaves_folder(path))
        graph_fail(module->graph, ST_INVALID, "%s: '%.200s' is outside the model's folder",
                   module->path, path);
    return *path && graph_is_ok(module->graph) ? graph_text(module->graph, "%s/%s", folder, path)
                                               : folder;
}

const char *modules_transformer_folder(const struct settings *modules, const char *folder)
{
    struct settings first = module_at(modules, 0);
    if (modules->json && !is_class(&first, "Transformer"))
        setting_refuse(&first, "type");
    return folder_of(&first, folder);
}

bool modules_have_pooling(const struct settings *modules)
{
    return json_array_size(modules->json) > 1;
}

static struct value *apply_module(const struct settings *module, const char *folder,
                                  struct value *x, struct text_draft *draft)
{
    struct graph *graph = module->graph;
    const struct module_kind *kind = module_kinds;
    while (kind < module_kinds + COUNT_OF(module_kinds) && !is_class(module, kind->class_name))
        kind++;

    graph->scope = NULL;
    if (kind == module_kinds + COUNT_OF(module_kinds)) {
        setting_refuse(module, "type");
        return x;
    }
    if (x->shape.rank != kind->input_rank || draft->info.normalizes)
        return graph_fail(
            graph, ST_UNSUPPORTED,
            "%s: its modules must be Transformer, Pooling, any Dense, and Normalize, in that order",
            module->path);

    folder = folder_of(module, folder);
    struct settings config = settings_open(graph, folder, "config.json");
    if (!config.json && kind->needs_config)
        graph_fail(graph, ST_INVALID, "%s is missing, and %s needs it", config.path, module->path);

    graph->scope = kind->class_name;
    x = kind->apply(&config, folder, x, draft);
    settings_close(&config);
    return x;
}

struct value *modules_apply(const struct settings *modules, const char *folder,
                            bool is_language_model, struct value *hidden, struct text_draft *draft)
{
    struct graph *graph = modules->graph;
    if (!modules_have_pooling(modules)) {
        const struct pooling *pooling = find_pooling(is_language_model ? "lasttoken" : "mean");
        graph->scope = "Pooling";
        draft->info.pooling = pooling->shown;
        return pooling->pool(graph, hidden, &dim_zero);
    }

    struct value *x = hidden;
    for (size_t i = 1; i < json_array_size(modules->json) && graph_is_ok(graph); i++) {
        struct settings module = module_at(modules, i);
        x = apply_module(&module, folder, x, draft);
    }
    return x;
}

/* Prompts */

static void copy_prompts(const struct settings *prompts, struct text_draft *draft)
{
    struct prompt *list = ARENA_NEW(&draft->arena, struct prompt, json_object_size(prompts->json));
    draft->info.prompts = list;

    const char *name;
    json_t *json;
    json_object_foreach(prompts->json, name, json)
    {
        const char *text = setting_string(prompts, name, "");
        struct prompt prompt = {arena_strdup(&draft->arena, name),
                                {arena_strdup(&draft->arena, text), strlen(text)}};
        if (!list || !prompt.name || !prompt.text.bytes) {
            graph_fail(prompts->graph, ST_UNAVAILABLE, "out of memory");
            return;
        }
        list[draft->info.prompt_count++] = prompt;
    }
}

void modules_read_options(struct graph *graph, const char *folder, struct text_draft *draft)
{
    struct settings config = settings_open(graph, folder, "config_sentence_transformers.json");
    struct settings prompts = settings_child(&config, "prompts");
    copy_prompts(&prompts, draft);
    draft->info.kept_width = setting_count(&config, "truncate_dim", 0);

    const char *name = setting_string(&config, "default_prompt_name", NULL);
    if (name && !(draft->info.default_prompt = text_find_prompt(&draft->info, name)))
        graph_fail(graph, ST_INVALID, "%s: the default prompt '%.60s' is not among its prompts",
                   config.path, name);
    settings_close(&config);
}
