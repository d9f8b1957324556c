/* load.c: turns a checkpoint's folder into a model. checkpoint.h describes the parts. */
#include <unistd.h>

#include "base/macros.h"
#include "models/checkpoint/buildable.h"
#include "models/checkpoint/checkpoint.h"
#include "models/checkpoint/images/load.h"
#include "models/checkpoint/seq2seq/load.h"
#include "models/checkpoint/speech/whisper.h"
#include "models/hub/cache.h"
#include "models/loading/precision.h"
#include "models/model_ops.h"

bool checkpoint_has_file(const struct checkpoint *checkpoint, const char *folder, const char *name)
{
    return access(graph_text(checkpoint->graph, "%s/%s", folder, name), F_OK) == 0;
}

static bool transformer_has(const struct checkpoint *checkpoint, const char *name)
{
    return checkpoint_has_file(checkpoint, checkpoint->transformer_folder, name);
}

const char *checkpoint_find_export(const struct checkpoint *checkpoint)
{
    const char *name = transformer_has(checkpoint, "model.onnx") ? "model.onnx" : "onnx/model.onnx";
    return transformer_has(checkpoint, name) ? name : NULL;
}

enum status checkpoint_refuse_weights(const struct checkpoint *checkpoint, struct error *err)
{
    const char *folder = checkpoint->transformer_folder;
    if (transformer_has(checkpoint, "pytorch_model.bin"))
        return fail(err, ST_UNSUPPORTED, "%s has no model.safetensors; " PICKLE_ADVICE, folder);
    return fail(err, ST_NOT_FOUND, "%s has no model.safetensors, model.onnx or onnx/model.onnx",
                folder);
}

static enum status open_settings(struct checkpoint *checkpoint, struct error *err)
{
    struct graph *graph = checkpoint->graph;
    checkpoint->modules = settings_open_list(graph, checkpoint->folder, "modules.json");
    checkpoint->options =
        settings_open(graph, checkpoint->folder, "config_sentence_transformers.json");
    splade_follow_router(checkpoint);

    const char *folder = modules_transformer_folder(&checkpoint->modules, checkpoint->folder);
    checkpoint->transformer_folder = folder;
    checkpoint->is_static = modules_have_class(&checkpoint->modules, 0, "StaticEmbedding");
    if (checkpoint->is_static)
        return graph_status(graph, err);

    checkpoint->config = settings_open(graph, folder, "config.json");
    for (const char *const *name = sentence_config_names; *name && !checkpoint->sentence.json;
         name++)
        checkpoint->sentence = settings_open(graph, folder, *name);
    checkpoint->architecture = network_find_architecture(&checkpoint->config);
    TRY(graph_status(graph, err));

    if (transformer_has(checkpoint, "adapter_config.json"))
        return fail(err, ST_UNSUPPORTED,
                    "%s holds an adapter; merge it into its base model with merge_and_unload(), "
                    "and save that",
                    folder);
    if (!checkpoint->config.json)
        return fail(err, ST_NOT_FOUND,
                    "%s has no config.json, so it is not a checkpoint; to serve an ONNX file, name "
                    "the file",
                    folder);
    return ST_OK;
}

/* Replaces the graph, which holds nothing yet but text, by that of the ONNX file. */
static enum status import_export(struct checkpoint *checkpoint, const char *name, struct error *err)
{
    const char *path = graph_text(checkpoint->graph, "%s/%s", checkpoint->transformer_folder, name);
    struct graph *graph;
    TRY(onnx_import(path, &checkpoint->model_config, &graph, err));

    checkpoint->first_graph = checkpoint->graph;
    checkpoint->graph = graph;
    graph->scope = NULL;
    checkpoint->config.graph = checkpoint->modules.graph = graph;
    checkpoint->options.graph = checkpoint->sentence.graph = graph;
    checkpoint->is_export = true;
    checkpoint->draft.info.export_dtype = export_dtype(checkpoint);
    return ST_OK;
}

/* The weights if we can build the transformer from them, and otherwise an export of it. */
static enum status open_transformer(struct checkpoint *checkpoint, struct error *err)
{
    const char *folder = checkpoint->transformer_folder;
    struct error obstacle;
    bool is_buildable = checkpoint->is_static ||
                        checkpoint_check_buildable(checkpoint->config.json, &obstacle) == ST_OK;
    if (is_buildable) {
        enum status status = safetensors_open(&checkpoint->weights.safetensors, folder, err);
        if (status != ST_NOT_FOUND)
            return status;
    }

    const char *name = checkpoint_find_export(checkpoint);
    if (name && !checkpoint->is_static)
        return import_export(checkpoint, name, err);

    if (!is_buildable)
        return fail(err, ST_UNSUPPORTED, "%s: %s; " ONNX_ADVICE, checkpoint->config.path,
                    obstacle.text);
    return checkpoint_refuse_weights(checkpoint, err);
}

static struct value *build_result(struct checkpoint *checkpoint, enum feature_kind wanted)
{
    if (wanted == FEATURE_TOKEN_SCORES)
        return checkpoint->is_export ? export_take_token_scores(checkpoint)
                                     : network_build(checkpoint, wanted);
    if (checkpoint->is_static)
        return modules_apply(checkpoint,
                             (struct feature){FEATURE_SENTENCE, static_build(checkpoint)});
    if (!checkpoint->is_export)
        return modules_apply(checkpoint,
                             (struct feature){wanted, network_build(checkpoint, wanted)});

    enum text_kind kind = checkpoint->draft.info.kind;
    if (wanted > FEATURE_SCORES || kind == TEXT_MULTI_VECTOR)
        return graph_fail(checkpoint->graph, ST_UNSUPPORTED,
                          "%s: such a %s is served from its safetensors, and not from an export",
                          checkpoint->folder, library_classes[kind]);

    bool is_embedder = kind == TEXT_EMBEDDER;
    if (is_embedder && export_has_modules(checkpoint) && modules_fit_export(checkpoint))
        return export_take_output(checkpoint, FEATURE_SENTENCE);
    return modules_apply(checkpoint,
                         (struct feature){wanted, export_take_output(checkpoint, wanted)});
}

/* Whether the size is 1 when the inputs hold one text. */
static bool is_text_count(const struct contract *contract, const struct dim *size)
{
    bool is_count = size == &dim_one;
    for (size_t i = 0; i < contract->input_count; i++)
        is_count |= !dim_is_constant(size) && contract->inputs[i].shape.at[0] == size;
    return is_count;
}

/* For /embed_all. Each text tells how many it wants, and most want none. */
static void show_hidden_states(struct checkpoint *checkpoint)
{
    struct graph *graph = checkpoint->graph;
    struct value *hidden = checkpoint->hidden_states;
    if (!hidden || !dim_is_constant(hidden->shape.at[2]))
        return;

    const struct dim *count = token_count_input(graph, "shown_tokens", hidden->shape.at[1]);
    checkpoint->draft.token_output = graph->contract->output_count;
    checkpoint->draft.info.token_width = hidden->shape.at[2]->low;
    graph_output(graph, "hidden_states", build_slice(graph, hidden, 1, &dim_zero, count, 1));
}

/* What is particular to the model's kind, once it has its result. */
static void finish_kind(struct checkpoint *checkpoint)
{
    struct text_info *info = &checkpoint->draft.info;
    switch (info->kind) {
    case TEXT_EMBEDDER:
        show_hidden_states(checkpoint);
        token_heads_add_masks(checkpoint);
        break;
    case TEXT_CLASSIFIER:
        task_read_labels(checkpoint);
        break;
    case TEXT_SPARSE_EMBEDDER:
        splade_read(checkpoint);
        break;
    case TEXT_MULTI_VECTOR:
        info->token_width = info->width;
        break;
    case TEXT_TOKEN_CLASSIFIER:
    case TEXT_QUESTION_ANSWERER:
        token_heads_read(checkpoint);
        break;
    }
}

static enum status load_tokenizer(struct checkpoint *checkpoint, struct error *err)
{
    if (checkpoint->is_static)
        return static_load_tokenizer(checkpoint, err);

    TRY(tokenizer_load(checkpoint->transformer_folder, &checkpoint->draft.info.tokenizer, err));
    task_read_text_settings(checkpoint,
                            checkpoint->is_export ? export_most_tokens(checkpoint) : INT32_MAX);
    return graph_status(checkpoint->graph, err);
}

static enum status build_graph(struct checkpoint *checkpoint, struct error *err)
{
    struct graph *graph = checkpoint->graph;
    struct text_info *info = &checkpoint->draft.info;
    enum feature_kind wanted = task_read(checkpoint);
    TRY(graph_status(graph, err));

    /* The tokenizer comes before the weights are read, so the memory that parsing it takes is free
     * again by then. */
    TRY(load_tokenizer(checkpoint, err));

    struct value *result = build_result(checkpoint, wanted);
    graph->scope = NULL;
    const struct dim *width = dims_from_end(&result->shape, -1);
    int rank = info->kind == TEXT_MULTI_VECTOR || wanted == FEATURE_TOKEN_SCORES ? 3 : 2;
    const struct dim *rows = dims_from_end(&result->shape, -rank);
    if (result->shape.rank != rank || !is_text_count(graph->contract, rows) ||
        !dim_is_constant(width) || width == &dim_zero)
        graph_fail(graph, ST_INVALID, "it gives %s for a text, and not one vector of a fixed size",
                   dims_text(&result->shape).text);

    info->width = width->low;
    graph_output(graph, "result", result);
    if (graph_is_ok(graph))
        finish_kind(checkpoint);
    return graph_status(graph, err);
}

enum status checkpoint_load_text(struct checkpoint *checkpoint, const char *name,
                                 struct model **out, struct error *err)
{
    const struct model_config *config = &checkpoint->model_config;
    struct text_draft *draft = &checkpoint->draft;
    enum status status = open_transformer(checkpoint, err);
    if (status == ST_OK)
        status = build_graph(checkpoint, err);
    weights_close(&checkpoint->weights);

    if (status == ST_OK) {
        status = compile_in_precision(checkpoint->graph, config, &draft->program, err);
        checkpoint->graph = NULL;
    }
    if (status == ST_OK)
        status = model_from_text_draft(name, draft, config, out, err);
    if (status != ST_OK)
        text_draft_fini(draft);
    return status;
}

static bool is_bare_language_model(const struct checkpoint *checkpoint)
{
    return !checkpoint->modules.json && checkpoint_is_language_model(checkpoint->config.json);
}

/* The first loader that claims a checkpoint gets it. One that none claims takes texts. */
static enum status load(struct checkpoint *checkpoint, const char *name, struct model **out,
                        struct error *err)
{
    static const struct {
        bool (*claims)(const struct checkpoint *checkpoint);
        enum status (*load)(struct checkpoint *checkpoint, const char *name, struct model **out,
                            struct error *err);
    } loaders[] = {
        {checkpoint_is_for_images, checkpoint_load_images},
        {is_bare_language_model, checkpoint_load_roles},
        {checkpoint_is_seq2seq, checkpoint_load_seq2seq},
        {checkpoint_is_whisper, checkpoint_load_whisper},
    };

    for (size_t i = 0; i < COUNT_OF(loaders); i++)
        if (loaders[i].claims(checkpoint))
            return loaders[i].load(checkpoint, name, out, err);
    return checkpoint_load_text(checkpoint, name, out, err);
}

enum status model_load_checkpoint(const char *name, const char *folder,
                                  const struct model_config *config, struct model **out,
                                  struct error *err)
{
    struct checkpoint checkpoint = {
        .model_config = *config, .folder = folder, .graph = graph_create(NULL)};
    if (!checkpoint.graph)
        return fail_no_memory(err);

    enum status status = open_settings(&checkpoint, err);
    if (status == ST_OK)
        status = load(&checkpoint, name, out, err);

    settings_close(&checkpoint.config);
    settings_close(&checkpoint.modules);
    settings_close(&checkpoint.options);
    settings_close(&checkpoint.sentence);
    graph_destroy(checkpoint.graph);
    graph_destroy(checkpoint.first_graph);
    return status;
}
