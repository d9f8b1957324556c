/* load.c: turns a checkpoint's folder into a text model. */
#include <string.h>
#include <unistd.h>

#include "base/macros.h"
#include "models/checkpoint/architecture.h"
#include "models/checkpoint/modules.h"
#include "models/hub_cache.h"
#include "models/model_ops.h"
#include "models/precision.h"

/* For a model that names no limit of any kind. */
#define USUAL_MAX_TOKENS 512

static const struct architecture *const architectures[] = {
    &architecture_bert,  &architecture_distilbert, &architecture_roberta,
    &architecture_mpnet, &architecture_modernbert, &architecture_llama,
};

struct loader {
    struct model_config model_config;
    const char *folder;
    const char *transformer_folder;
    struct graph *graph;
    struct settings modules, config;
    struct safetensors weights;
    struct text_draft draft;
};

/* What the config says */

static const struct architecture *find_architecture(const struct settings *config)
{
    const char *type = setting_string(config, "model_type", "");
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        for (const char *const *known = architectures[i]->model_types; *known; known++)
            if (strcmp(*known, type) == 0)
                return architectures[i];
    return NULL;
}

static void refuse_architecture(const struct settings *config)
{
    struct error known = {""};
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        for (const char *const *type = architectures[i]->model_types; *type; type++)
            error_append(&known, " %s,", *type);

    graph_fail(config->graph, ST_UNSUPPORTED,
               "%s: its model_type is '%.60s', and tensord builds%s and no other; " ONNX_ADVICE,
               config->path, setting_string(config, "model_type", ""), known.text);
}

static bool has_head(const struct settings *config, const char *suffix)
{
    const char *class_name =
        json_string_value(json_array_get(setting_json(config, "architectures"), 0));
    const char *found = class_name ? strstr(class_name, suffix) : NULL;
    return found && strcmp(found, suffix) == 0;
}

static enum text_kind read_kind(const struct loader *loader)
{
    const struct settings *config = &loader->config;
    if (modules_have_pooling(&loader->modules))
        return TEXT_EMBEDDER;

    if (has_head(config, "ForTokenClassification") || has_head(config, "ForQuestionAnswering") ||
        has_head(config, "ForMultipleChoice"))
        graph_fail(loader->graph, ST_UNSUPPORTED,
                   "%s: only embedders and sequence classifiers take text; export this one to ONNX "
                   "and serve that file, which takes token ids",
                   config->path);
    return has_head(config, "ForSequenceClassification") ? TEXT_CLASSIFIER : TEXT_EMBEDDER;
}

/* Any other setting could change the vectors. */
static void refuse_unknown_settings(const struct settings *sentence)
{
    static const char *const known[] = {"max_seq_length",  "do_lower_case",      "transformer_task",
                                        "modality_config", "module_output_name", "unpad_inputs",
                                        "backend"};
    const char *key;
    json_t *json;
    json_object_foreach(sentence->json, key, json)
    {
        bool is_harmless =
            json_is_null(json) || (json_is_object(json) && json_object_size(json) == 0);
        for (size_t i = 0; i < COUNT_OF(known); i++)
            is_harmless |= strcmp(known[i], key) == 0;
        if (!is_harmless)
            setting_refuse(sentence, key);
    }

    struct settings modalities = settings_child(sentence, "modality_config");
    if (setting_json(&modalities, "message"))
        graph_fail(sentence->graph, ST_UNSUPPORTED,
                   "%s: it puts texts into a chat template, which tensord does not",
                   sentence->path);
}

static struct settings open_sentence_config(struct graph *graph, const char *folder)
{
    struct settings sentence = {0};
    for (const char *const *name = sentence_config_names; *name && !sentence.json; name++)
        sentence = settings_open(graph, folder, *name);
    refuse_unknown_settings(&sentence);
    return sentence;
}

static bool gives_token_types(const struct settings *tokenizer)
{
    const json_t *names = setting_json(tokenizer, "model_input_names");
    bool is_listed = !names;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        is_listed |= name && strcmp(name, "token_type_ids") == 0;
    }
    return is_listed;
}

/* max_seq_length outranks the tokenizer's limit, and nothing outranks the model's positions. */
static void read_text_settings(struct loader *loader, int64_t positions)
{
    struct graph *graph = loader->graph;
    const char *folder = loader->transformer_folder;
    struct settings tokenizer = settings_open(graph, folder, "tokenizer_config.json");
    struct settings sentence = open_sentence_config(graph, folder);

    /* A tokenizer with no limit says 1e30. */
    double limit = setting_real(&tokenizer, "model_max_length", INT32_MAX);
    limit = setting_real(&sentence, "max_seq_length", limit);
    limit = MIN(limit, (double)positions);
    if (limit < 1)
        graph_fail(graph, ST_INVALID, "%s: its limit on a text's length is %g tokens", folder,
                   limit);

    struct text_info *info = &loader->draft.info;
    info->max_tokens = limit >= INT32_MAX || limit < 1 ? USUAL_MAX_TOKENS : (size_t)limit;
    info->lowercases = setting_bool(&sentence, "do_lower_case", false);
    info->truncates_left =
        strcmp(setting_string(&tokenizer, "truncation_side", "right"), "left") == 0;
    info->has_token_types = gives_token_types(&tokenizer);

    settings_close(&tokenizer);
    settings_close(&sentence);
}

static int64_t usable_positions(const struct architecture *architecture,
                                const struct network *network)
{
    int64_t positions = setting_count(network->config, "max_position_embeddings", INT32_MAX);
    bool reserves = architecture && architecture->reserved_positions && positions < INT32_MAX;
    return positions - (reserves ? architecture->reserved_positions(network) : 0);
}

/* As transformers' text-classification pipeline chooses. */
static enum score_function read_score_function(const struct settings *config, int64_t label_count)
{
    const char *problem = setting_string(config, "problem_type", "");
    if (strcmp(problem, "regression") == 0)
        return SCORE_LOGIT;
    if (strcmp(problem, "multi_label_classification") == 0)
        return SCORE_SIGMOID;

    setting_require(config, "problem_type", "single_label_classification");
    return label_count == 1 ? SCORE_SIGMOID : SCORE_SOFTMAX;
}

static void read_labels(struct loader *loader)
{
    struct text_draft *draft = &loader->draft;
    draft->info.label_scores = read_score_function(&loader->config, draft->info.width);

    struct settings names = settings_child(&loader->config, "id2label");
    const char **labels = ARENA_NEW(&draft->arena, const char *, (size_t)draft->info.width);

    bool has_memory = labels != NULL;
    for (int i = 0; i < draft->info.width && has_memory; i++) {
        const char *unnamed = graph_text(loader->graph, "LABEL_%d", i);
        const char *label = setting_string(&names, unnamed + strlen("LABEL_"), unnamed);
        has_memory = (labels[i] = arena_strdup(&draft->arena, label)) != NULL;
    }

    draft->info.labels = labels;
    if (!has_memory)
        graph_fail(loader->graph, ST_UNAVAILABLE, "out of memory");
}

/* The transformer. Both ways give an embedder's hidden states, or a classifier's logits. */

static struct value *build_from_weights(struct loader *loader)
{
    struct graph *graph = loader->graph;
    const struct architecture *architecture = find_architecture(&loader->config);
    struct settings code = settings_child(&loader->config, "auto_map");
    if (!architecture)
        refuse_architecture(&loader->config);
    else if (setting_json(&code, "AutoModel") ||
             setting_json(&code, "AutoModelForSequenceClassification"))
        graph_fail(graph, ST_UNSUPPORTED,
                   "%s: the model comes with Python code of its own; " ONNX_ADVICE,
                   loader->config.path);

    enum precision precision = checkpoint_precision(&loader->model_config);
    loader->model_config.precision = precision;
    struct network network = {
        .graph = graph,
        .config = &loader->config,
        .weights = &loader->weights,
        .approximates_gelu = is_only_on_gpus(loader->model_config.devices) &&
                             (precision == PRECISION_F16 || precision == PRECISION_BF16),
    };
    read_text_settings(loader, usable_positions(architecture, &network));
    if (!architecture || !graph_is_ok(graph))
        return &graph->dummy;

    graph_limit(graph, "tokens", (int64_t)loader->draft.info.max_tokens);
    network.length = graph_symbol(graph, "tokens");
    network.ids =
        graph_input(graph, "input_ids", DT_I64, &(struct dims){2, {&dim_one, network.length}});
    network.base = safetensors_has(&loader->weights, architecture->probe) ? "" : architecture->base;

    struct value *hidden = architecture->encode(&network);
    bool is_classifier = loader->draft.info.kind == TEXT_CLASSIFIER;
    return is_classifier ? architecture->classify(&network, hidden) : hidden;
}

/* Takes the first output of the right form, and drops the others. */
static struct value *build_from_onnx(struct loader *loader)
{
    struct graph *graph = loader->graph;
    struct contract *contract = graph->contract;

    struct network network = {.graph = graph, .config = &loader->config};
    int64_t positions = usable_positions(find_architecture(&loader->config), &network);
    for (size_t i = 0; i < contract->input_count; i++)
        if (contract->inputs[i].shape.rank == 2)
            positions = MIN(positions, contract->inputs[i].shape.at[1]->high);
    read_text_settings(loader, positions);

    int rank = loader->draft.info.kind == TEXT_CLASSIFIER ? 2 : 3;
    int64_t width = rank == 3 ? setting_count(&loader->config, "hidden_size", 0) : 0;
    size_t count = contract->output_count;
    contract->output_count = 0;

    /* A language model's logits have that rank too. */
    for (size_t i = 0; i < count; i++) {
        struct value *output = graph->outputs[i];
        bool fits = output->shape.rank == rank && dtype_is_float(output->dtype) &&
                    (width == 0 || output->shape.at[2] == dim_constant(graph->dims, width));
        if (fits && (rank == 2 || strcmp(contract->outputs[i].name, "logits") != 0))
            return build_cast(graph, output, DT_F32);
    }

    return graph_fail(graph, ST_UNSUPPORTED, "its ONNX file has no output of %s",
                      rank == 2 ? "logits, as [batch,labels]"
                                : "hidden states, as [batch,tokens,width]");
}

/* The folder */

static bool has_file(struct loader *loader, const char *name)
{
    return access(graph_text(loader->graph, "%s/%s", loader->transformer_folder, name), F_OK) == 0;
}

/* Replaces the graph, which holds nothing yet but text, by that of the folder's ONNX file. */
static enum status import_onnx(struct loader *loader, struct error *err)
{
    const char *name = has_file(loader, "model.onnx") ? "model.onnx" : "onnx/model.onnx";
    if (!has_file(loader, name) && has_file(loader, "pytorch_model.bin"))
        return fail(err, ST_UNSUPPORTED, "%s has no model.safetensors; " PICKLE_ADVICE,
                    loader->transformer_folder);
    if (!has_file(loader, name))
        return fail(err, ST_NOT_FOUND, "%s has no model.safetensors, model.onnx or onnx/model.onnx",
                    loader->transformer_folder);

    const char *path = graph_text(loader->graph, "%s/%s", loader->transformer_folder, name);
    TRY(onnx_import(path, &loader->model_config, &loader->graph, err));
    loader->graph->scope = NULL;
    loader->modules.graph = loader->config.graph = loader->graph;
    return ST_OK;
}

static enum status open_files(struct loader *loader, struct error *err)
{
    struct graph *graph = loader->graph;
    loader->modules = settings_open(graph, loader->folder, "modules.json");
    loader->transformer_folder = modules_transformer_folder(&loader->modules, loader->folder);
    loader->config = settings_open(graph, loader->transformer_folder, "config.json");
    loader->draft.info.kind = read_kind(loader);
    modules_read_options(graph, loader->folder, &loader->draft);
    TRY(graph_status(graph, err));

    if (has_file(loader, "adapter_config.json"))
        return fail(err, ST_UNSUPPORTED,
                    "%s holds an adapter; merge it into its base model with merge_and_unload(), "
                    "and save that",
                    loader->transformer_folder);
    if (!loader->config.json)
        return fail(err, ST_NOT_FOUND,
                    "%s has no config.json, so it is not a checkpoint; to serve an ONNX file, name "
                    "the file",
                    loader->transformer_folder);

    enum status status = safetensors_open(&loader->weights, loader->transformer_folder, err);
    return status == ST_NOT_FOUND ? import_onnx(loader, err) : status;
}

/* Whether the size is 1 when the inputs hold one text. */
static bool is_text_count(const struct contract *contract, const struct dim *size)
{
    bool is_count = size == &dim_one;
    for (size_t i = 0; i < contract->input_count; i++)
        is_count |= !dim_is_constant(size) && contract->inputs[i].shape.at[0] == size;
    return is_count;
}

static enum status build_graph(struct loader *loader, struct error *err)
{
    struct graph *graph = loader->graph;
    struct text_info *info = &loader->draft.info;

    struct value *result = (loader->weights.shards ? build_from_weights : build_from_onnx)(loader);
    info->is_causal_lm = has_head(&loader->config, "ForCausalLM");
    if (info->kind == TEXT_EMBEDDER)
        result = modules_apply(&loader->modules, loader->folder, info->is_causal_lm, result,
                               &loader->draft);

    graph->scope = NULL;
    const struct dim *width = dims_from_end(&result->shape, -1);
    const struct dim *rows = dims_from_end(&result->shape, -2);
    if (result->shape.rank != 2 || !is_text_count(graph->contract, rows) ||
        !dim_is_constant(width) || width == &dim_zero)
        graph_fail(graph, ST_INVALID, "it gives %s for a text, and not one vector of a fixed size",
                   dims_text(&result->shape).text);

    info->width = width->low;
    if (info->kind == TEXT_CLASSIFIER && graph_is_ok(graph))
        read_labels(loader);
    graph_output(graph, "result", result);
    return graph_status(graph, err);
}

enum status model_load_checkpoint(const char *name, const char *folder,
                                  const struct model_config *config, struct model **out,
                                  struct error *err)
{
    struct graph *first_graph = graph_create(NULL);
    if (!first_graph)
        return fail_no_memory(err);

    /* The tokenizer comes before the weights are read, so the memory that parsing it takes is free
     * again by then. */
    struct loader loader = {.model_config = *config, .folder = folder, .graph = first_graph};
    enum status status = open_files(&loader, err);
    if (status == ST_OK)
        status = tokenizer_load(loader.transformer_folder, &loader.draft.info.tokenizer, err);
    if (status == ST_OK)
        status = build_graph(&loader, err);

    settings_close(&loader.modules);
    settings_close(&loader.config);
    safetensors_close(&loader.weights);
    if (loader.graph != first_graph)
        graph_destroy(first_graph);

    if (status == ST_OK)
        status =
            compile_in_precision(loader.graph, &loader.model_config, &loader.draft.program, err);
    else
        graph_destroy(loader.graph);

    if (status == ST_OK)
        status = model_from_text_draft(name, &loader.draft, &loader.model_config, out, err);
    if (status != ST_OK)
        text_draft_fini(&loader.draft);
    return status;
}
