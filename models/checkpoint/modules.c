/* modules.c: the modules that sentence-transformers runs after the transformer.
 *
 * modules.json lists them. Each takes the feature that the one before it gave, and the last gives
 * an embedder's sentence_embedding, a reranker's scores, or ColBERT's token_embeddings. */
#include <string.h>

#include "base/macros.h"
#include "models/checkpoint/buildable.h"
#include "models/checkpoint/checkpoint.h"
#include "models/checkpoint/pooling.h"

/* The name shown for a pooling that is part of the transformer or of its export. */
#define OWN_POOLING "model"
#define SPLADE_POOLING "splade"

/* One module, while it is applied. */
struct module {
    struct checkpoint *checkpoint;
    const char *folder;
    struct settings config;
    bool is_last;
};

static const char *last_word(const char *dotted)
{
    const char *dot = strrchr(dotted, '.');
    return dot ? dot + 1 : dotted;
}

static bool is_in_package(const char *class_name, const char *package)
{
    return strncmp(class_name, package, strlen(package)) == 0;
}

/* The feature that a module's setting names. */
static enum feature_kind read_feature(const struct settings *config, const char *key,
                                      enum feature_kind usual)
{
    const char *name = setting_string(config, key, feature_names[usual]);
    for (int kind = 0; kind <= FEATURE_SCORES; kind++)
        if (strcmp(feature_names[kind], name) == 0)
            return (enum feature_kind)kind;

    setting_refuse(config, key);
    return usual;
}

/* Runs `layers` on the module's own weights, all of which they must use. */
static struct value *with_weights(const struct module *module, struct value *x,
                                  struct value *(*layers)(struct network *network, struct value *x))
{
    struct graph *graph = module->checkpoint->graph;
    struct error cause;
    struct weights weights = {0};
    enum status status = safetensors_open(&weights.safetensors, module->folder, &cause);
    if (status != ST_OK)
        graph_fail(graph, status, "%s%s", cause.text,
                   status == ST_NOT_FOUND ? "; " PICKLE_ADVICE : "");

    x = layers(
        &(struct network){graph, .config = &module->config, .weights = &weights, .prefix = ""}, x);

    const char *unused = weights_find_unused(&weights, NULL, NULL);
    graph->scope = NULL;
    if (unused)
        graph_fail(graph, ST_INVALID,
                   "%s: the weights hold '%.200s', which its config.json has no use for",
                   module->folder, unused);
    weights_close(&weights);
    return x;
}

/* The kinds of module */

static struct value *apply_pooling(const struct module *module, struct value *hidden)
{
    module->checkpoint->draft.info.pooling = pooling_name(&module->config);
    return pooling_apply(&module->config, hidden);
}

static enum function dense_activation(const struct settings *config)
{
    static const char *const classes[FN_COUNT] = {
        [FN_COPY] = "Identity", [FN_TANH] = "Tanh",       [FN_RELU] = "ReLU",
        [FN_GELU] = "GELU",     [FN_SIGMOID] = "Sigmoid",
    };
    const char *name = setting_string(config, "activation_function", "torch.nn.Tanh");
    for (int function = 0; function < FN_COUNT && is_in_package(name, "torch."); function++)
        if (classes[function] && strcmp(classes[function], last_word(name)) == 0)
            return (enum function)function;

    setting_refuse(config, "activation_function");
    return FN_COPY;
}

static struct value *dense_layers(struct network *network, struct value *x)
{
    const struct settings *config = network->config;
    enum function activation = dense_activation(config);
    struct value *y = layer_dense(network, x, "linear", setting_bool(config, "bias", true));
    y = build_unary(network->graph, activation, y);
    if (!setting_bool(config, "use_residual", false))
        return y;

    bool is_projected = dims_from_end(&x->shape, -1) != dims_from_end(&y->shape, -1);
    return sum_of(network, y, is_projected ? layer_dense(network, x, "residual", NO_BIAS) : x);
}

static struct value *apply_dense(const struct module *module, struct value *x)
{
    return with_weights(module, x, dense_layers);
}

static struct value *norm_layers(struct network *network, struct value *x)
{
    return layer_norm(network, x, "norm", WITH_BIAS, 1e-5);
}

static struct value *apply_layer_norm(const struct module *module, struct value *x)
{
    return with_weights(module, x, norm_layers);
}

static struct value *apply_dropout(const struct module *module, struct value *x)
{
    (void)module;
    return x;
}

/* An embedder's last step is left to the host, since a request may turn it off or shorten the
 * vector first. */
static struct value *apply_normalize(const struct module *module, struct value *x)
{
    struct graph *graph = module->checkpoint->graph;
    struct text_info *info = &module->checkpoint->draft.info;
    info->normalizes = module->is_last && info->kind == TEXT_EMBEDDER;
    return info->normalizes ? x : normalize_rows(graph, x);
}

static struct value *apply_splade_pooling(const struct module *module, struct value *logits)
{
    module->checkpoint->draft.info.pooling = SPLADE_POOLING;
    return splade_pool(&module->config, logits);
}

/* The host drops the tokens' vectors, since how many stay depends on the text. */
static struct value *apply_mask(const struct module *module, struct value *vectors)
{
    if (module->checkpoint->draft.info.kind != TEXT_MULTI_VECTOR)
        return graph_fail(module->config.graph, ST_UNSUPPORTED,
                          "%s: only a MultiVectorEncoder may have it", module->folder);
    colbert_read_mask(module->checkpoint, &module->config);
    return vectors;
}

/* The log of the odds that the model's next token is "yes" rather than "no". */
static struct value *apply_logit_score(const struct module *module, struct value *last)
{
    static const char *const known[] = {"true_token_id", "false_token_id", "module_input_name",
                                        NULL};
    const struct settings *config = &module->config;
    settings_refuse_others(config, known);
    setting_require(config, "module_input_name", feature_names[FEATURE_CAUSAL_LOGITS]);
    int64_t yes = setting_count(config, "true_token_id", -1);
    int64_t no = setting_count(config, "false_token_id", -1);
    if (yes < 0)
        return graph_fail(config->graph, ST_INVALID, "%s has no 'true_token_id'", config->path);

    struct network *network = &module->checkpoint->network;
    struct value *score = network->architecture->logit_of(network, last, yes);
    if (no < 0)
        return score;
    return build_binary(config->graph, FN_SUB, score,
                        network->architecture->logit_of(network, last, no));
}

static const struct module_kind {
    const char *class_name;
    struct value *(*apply)(const struct module *module, struct value *x);
    enum feature_kind input, output;
    bool needs_config;
    bool names_features; /* its config may give it another input and output */
} module_kinds[] = {
    {"Pooling", apply_pooling, FEATURE_TOKENS, FEATURE_SENTENCE, .needs_config = true},
    {"Dense", apply_dense, FEATURE_SENTENCE, .needs_config = true, .names_features = true},
    {"LayerNorm", apply_layer_norm, FEATURE_SENTENCE, FEATURE_SENTENCE, .needs_config = true},
    {"Dropout", apply_dropout, FEATURE_SENTENCE, FEATURE_SENTENCE, .needs_config = false},
    {"Normalize", apply_normalize, FEATURE_SENTENCE, .names_features = true},
    {"SpladePooling", apply_splade_pooling, FEATURE_TOKENS, FEATURE_SENTENCE, .needs_config = true},
    {"MultiVectorMask", apply_mask, FEATURE_TOKENS, FEATURE_TOKENS, .needs_config = true},
    {"LogitScore", apply_logit_score, FEATURE_CAUSAL_LOGITS, FEATURE_SCORES, .needs_config = true},
};

/* modules.json */

static struct settings entry_at(const struct settings *modules, size_t index)
{
    return (struct settings){modules->graph, modules->path, json_array_get(modules->json, index)};
}

/* A class of that name in another package could do anything. */
static bool is_class(const struct settings *entry, const char *class_name)
{
    const char *type = setting_string(entry, "type", "");
    if (strcmp(type, "pylate.models.Dense.Dense") == 0)
        type = "sentence_transformers.Dense";
    return is_in_package(type, "sentence_transformers.") &&
           strcmp(last_word(type), class_name) == 0;
}

static const char *folder_of(const struct settings *entry, const char *folder)
{
    const char *path = setting_string(entry, "path", "");
    if (path_leaves_folder(path))
        graph_fail(entry->graph, ST_INVALID, "%s: '%.200s' is outside the model's folder",
                   entry->path, path);
    return *path && graph_is_ok(entry->graph) ? graph_text(entry->graph, "%s/%s", folder, path)
                                              : folder;
}

bool modules_have_class(const struct settings *modules, size_t index, const char *class_name)
{
    struct settings entry = entry_at(modules, index);
    return is_class(&entry, class_name);
}

const char *modules_folder(const struct settings *modules, size_t index, const char *folder)
{
    struct settings entry = entry_at(modules, index);
    return folder_of(&entry, folder);
}

const char *modules_transformer_folder(const struct settings *modules, const char *folder)
{
    struct settings first = entry_at(modules, 0);
    if (modules->json && !is_class(&first, "Transformer") && !is_class(&first, "MLMTransformer") &&
        !is_class(&first, CLIP_MODULE) && !is_class(&first, "StaticEmbedding"))
        setting_refuse(&first, "type");
    return folder_of(&first, folder);
}

bool modules_are_only_clip(const struct checkpoint *checkpoint)
{
    struct settings first = entry_at(&checkpoint->modules, 0);
    return is_class(&first, CLIP_MODULE) && !modules_follow(checkpoint);
}

bool modules_follow(const struct checkpoint *checkpoint)
{
    return json_array_size(checkpoint->modules.json) > 1;
}

static const struct module_kind *find_kind(const struct settings *entry)
{
    for (size_t i = 0; i < COUNT_OF(module_kinds); i++)
        if (is_class(entry, module_kinds[i].class_name))
            return &module_kinds[i];
    setting_refuse(entry, "type");
    return NULL;
}

static struct feature apply_module(struct checkpoint *checkpoint, size_t index, struct feature x)
{
    struct graph *graph = checkpoint->graph;
    graph->scope = NULL;
    struct settings entry = entry_at(&checkpoint->modules, index);
    const struct module_kind *kind = find_kind(&entry);
    if (!kind)
        return x;

    struct module module = {checkpoint, folder_of(&entry, checkpoint->folder),
                            .is_last = index + 1 == json_array_size(checkpoint->modules.json)};
    module.config = settings_open(graph, module.folder, "config.json");
    if (!module.config.json && kind->needs_config)
        graph_fail(graph, ST_INVALID, "%s is missing, and %s needs it", module.config.path,
                   entry.path);

    enum feature_kind input = kind->input, output = kind->output;
    if (kind->apply == apply_dense && checkpoint->draft.info.kind == TEXT_MULTI_VECTOR)
        input = FEATURE_TOKENS;
    if (kind->names_features) {
        input = read_feature(&module.config, "module_input_name", input);
        output = read_feature(&module.config, "module_output_name", input);
    }
    if (input != x.kind)
        graph_fail(graph, ST_UNSUPPORTED, "%s: its %s takes %s, and the module before it gives %s",
                   entry.path, kind->class_name, feature_names[input], feature_names[x.kind]);

    if (graph_is_ok(graph)) {
        graph->scope = kind->class_name;
        x = (struct feature){output, kind->apply(&module, x.value)};
    }
    settings_close(&module.config);
    return x;
}

/* Without modules.json */

static struct settings open_unlisted_pooling(const struct checkpoint *checkpoint)
{
    return settings_open(checkpoint->graph, checkpoint->folder, POOLING_FOLDER "/config.json");
}

/* As sentence-transformers pools then, unless the folder shows that modules.json was left behind.
 */
static struct value *pool_unlisted(struct checkpoint *checkpoint, struct value *hidden)
{
    struct graph *graph = checkpoint->graph;
    struct text_info *info = &checkpoint->draft.info;
    graph->scope = NULL;
    if (checkpoint_has_file(checkpoint, checkpoint->folder, "2_Dense/config.json"))
        graph_fail(graph, ST_INVALID,
                   "%s has 2_Dense, but no modules.json that lists it; restore modules.json",
                   checkpoint->folder);

    bool is_causal = info->is_causal_lm && setting_bool(&checkpoint->config, "is_causal", true);
    const char *usual = is_causal ? "lasttoken" : "mean";
    struct settings config = open_unlisted_pooling(checkpoint);
    bool is_usual = !config.json || pooling_is_only(&config, usual) ||
                    !task_takes_setting(checkpoint, &config, "pooling_mode");

    graph->scope = "Pooling";
    info->pooling = is_usual ? pooling_mode_name(usual) : pooling_name(&config);
    struct value *pooled =
        is_usual ? pooling_apply_mode(graph, usual, hidden) : pooling_apply(&config, hidden);
    settings_close(&config);
    return pooled;
}

struct value *modules_apply(struct checkpoint *checkpoint, struct feature x)
{
    struct graph *graph = checkpoint->graph;
    struct text_info *info = &checkpoint->draft.info;
    info->pooling = info->kind == TEXT_MULTI_VECTOR ? "none"
                    : checkpoint->is_static         ? pooling_mode_name("mean")
                                                    : OWN_POOLING;
    if (x.kind == FEATURE_TOKENS)
        checkpoint->hidden_states = x.value;
    if (x.kind == FEATURE_TOKEN_LOGITS)
        x.kind = FEATURE_TOKENS;

    if (x.kind == FEATURE_TOKENS && !modules_follow(checkpoint) && info->kind == TEXT_EMBEDDER)
        return pool_unlisted(checkpoint, x.value);
    if (!checkpoint->modules.json && info->kind == TEXT_SPARSE_EMBEDDER)
        return apply_splade_pooling(&(struct module){checkpoint, .config.graph = graph}, x.value);

    for (size_t i = 1; i < json_array_size(checkpoint->modules.json) && graph_is_ok(graph); i++)
        x = apply_module(checkpoint, i, x);

    enum feature_kind wanted = info->kind == TEXT_CLASSIFIER     ? FEATURE_SCORES
                               : info->kind == TEXT_MULTI_VECTOR ? FEATURE_TOKENS
                                                                 : FEATURE_SENTENCE;
    graph->scope = NULL;
    if (x.kind != wanted)
        graph_fail(graph, ST_UNSUPPORTED, "%s: its last module gives %s, and a %s needs %s",
                   checkpoint->modules.path, feature_names[x.kind], library_classes[info->kind],
                   feature_names[wanted]);
    return info->kind == TEXT_MULTI_VECTOR ? colbert_finish(checkpoint, x.value) : x.value;
}

/* Exports that hold the modules */

static struct settings open_pooling(const struct checkpoint *checkpoint)
{
    struct settings entry = entry_at(&checkpoint->modules, 1);
    if (!is_class(&entry, "Pooling"))
        return open_unlisted_pooling(checkpoint);
    return settings_open(checkpoint->graph, folder_of(&entry, checkpoint->folder), "config.json");
}

bool modules_fit_export(struct checkpoint *checkpoint)
{
    struct text_info *info = &checkpoint->draft.info;
    struct settings config = open_pooling(checkpoint);
    bool fits = setting_bool(&config, "include_prompt", true);
    if (fits) {
        size_t count = json_array_size(checkpoint->modules.json);
        struct settings last = entry_at(&checkpoint->modules, count - 1);
        info->normalizes = count > 0 && is_class(&last, "Normalize");
        info->pooling = config.json ? pooling_name(&config) : OWN_POOLING;
    }
    settings_close(&config);
    return fits;
}
