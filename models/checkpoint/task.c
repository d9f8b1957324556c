/* task.c: tells from a checkpoint's settings what the model is for, and how it takes texts. */
#include <string.h>

#include "base/macros.h"
#include "models/checkpoint/checkpoint.h"

const char *const feature_names[FEATURE_COUNT] = {"token_embeddings", "sentence_embedding",
                                                  "scores", "token_embeddings", "causal_logits"};
const char *const transformer_outputs[FEATURE_COUNT] = {"last_hidden_state", "pooler_output",
                                                        "logits", "logits", "logits"};

const char *const library_classes[TEXT_MULTI_VECTOR + 1] = {
    [TEXT_EMBEDDER] = "SentenceTransformer",
    [TEXT_CLASSIFIER] = "CrossEncoder",
    [TEXT_SPARSE_EMBEDDER] = "SparseEncoder",
    [TEXT_MULTI_VECTOR] = "MultiVectorEncoder",
};

/* The class that saved the model */

const char *task_class(const struct checkpoint *checkpoint)
{
    const json_t *classes = setting_json(&checkpoint->config, "architectures");
    const char *name = json_string_value(json_array_get(classes, 0));
    return name ? name : "";
}

static bool has_head(const struct checkpoint *checkpoint, const char *suffix)
{
    const char *found = strstr(task_class(checkpoint), suffix);
    return found && strcmp(found, suffix) == 0;
}

/* Weights betray any head by its tensors, but an export has only its class to tell of one. */
static void refuse_other_heads(const struct checkpoint *checkpoint)
{
    static const struct {
        const char *word, *head;
    } heads[] = {
        {"ForMultipleChoice", "chooses among texts"},
        {"ColBERT", "gives a vector for each token"},
        {"Splade", "gives sparse vectors"},
        {"Reward", "gives a reward"},
    };

    for (size_t i = 0; i < COUNT_OF(heads); i++)
        if (strcasestr(task_class(checkpoint), heads[i].word))
            graph_fail(checkpoint->graph, ST_UNSUPPORTED,
                       "%s: the head of %.100s %s, which is no task that tensord does on "
                       "text; export this one to ONNX and serve that file, which takes token ids",
                       checkpoint->config.path, task_class(checkpoint), heads[i].head);
}

/* sentence-transformers' settings */

bool task_takes_setting(struct checkpoint *checkpoint, const struct settings *file, const char *key)
{
    if (checkpoint->modules.json)
        return true;
    if (checkpoint->draft.info.kind == TEXT_CLASSIFIER ||
        text_is_token_task(&checkpoint->draft.info))
        return false;

    if (!checkpoint->is_export)
        graph_fail(
            checkpoint->graph, ST_INVALID,
            "%s sets '%s', which sentence-transformers reads only beside a modules.json, and "
            "there is none; restore modules.json, or remove this file",
            file->path, key);
    return true;
}

/* As far as sentence-transformers' own files tell. */
static enum text_kind read_kind(const struct checkpoint *checkpoint)
{
    if (colbert_is_stanfords(checkpoint) || colbert_is_pylates(checkpoint))
        return TEXT_MULTI_VECTOR;

    const char *type =
        setting_string(&checkpoint->options, "model_type", library_classes[TEXT_EMBEDDER]);
    for (size_t kind = 0; kind < COUNT_OF(library_classes); kind++)
        if (strcmp(library_classes[kind], type) == 0)
            return (enum text_kind)kind;

    setting_refuse(&checkpoint->options, "model_type");
    return TEXT_EMBEDDER;
}

static void refuse_unknown_settings(const struct settings *sentence, enum text_kind kind)
{
    enum {
        MULTI_VECTOR_KEYS = 3
    }; /* the first */
    static const char *const known[] = {"query_length",    "document_length",    "query_expansion",
                                        "max_seq_length",  "do_lower_case",      "transformer_task",
                                        "modality_config", "module_output_name", "unpad_inputs",
                                        "backend",         "processing_kwargs",  NULL};

    /* The library itself drops this from the arguments that the file has for transformers. */
    const char *key;
    json_t *arguments;
    json_object_foreach(sentence->json, key, arguments)
    {
        json_object_del(arguments, "trust_remote_code");
    }
    settings_refuse_others(sentence, kind == TEXT_MULTI_VECTOR ? known : known + MULTI_VECTOR_KEYS);
}

static enum feature_kind read_transformer_task(const struct checkpoint *checkpoint)
{
    static const char *const tasks[FEATURE_COUNT] = {
        [FEATURE_TOKENS] = "feature-extraction",
        [FEATURE_SCORES] = "sequence-classification",
        [FEATURE_TOKEN_LOGITS] = "fill-mask",
        [FEATURE_CAUSAL_LOGITS] = "text-generation",
    };

    bool is_masked = modules_have_class(&checkpoint->modules, 0, "MLMTransformer");
    const char *task = setting_string(&checkpoint->sentence, "transformer_task",
                                      tasks[is_masked ? FEATURE_TOKEN_LOGITS : FEATURE_TOKENS]);
    for (int kind = 0; kind < FEATURE_COUNT; kind++)
        if (tasks[kind] && strcmp(tasks[kind], task) == 0)
            return (enum feature_kind)kind;

    setting_refuse(&checkpoint->sentence, "transformer_task");
    return FEATURE_TOKENS;
}

/* Which of the transformer's outputs goes on to the modules. */
static enum feature_kind read_transformer_output(const struct checkpoint *checkpoint)
{
    const struct settings *sentence = &checkpoint->sentence;
    refuse_unknown_settings(sentence, checkpoint->draft.info.kind);
    enum feature_kind kind = read_transformer_task(checkpoint);
    struct settings modalities = settings_child(sentence, "modality_config");
    if (!modalities.json)
        return kind;

    /* If there is an entry for messages, texts become messages. */
    struct settings text =
        settings_child(&modalities, setting_json(&modalities, "message") ? "message" : "text");
    if (kind == FEATURE_TOKENS &&
        setting_is(&text, "method_output_name", transformer_outputs[FEATURE_SENTENCE]))
        kind = FEATURE_SENTENCE;
    if (!setting_is(&text, "method", "forward") ||
        !setting_is(&text, "method_output_name", transformer_outputs[kind]))
        setting_refuse(sentence, "modality_config");
    setting_require(sentence, "module_output_name", feature_names[kind]);
    return kind;
}

static void copy_prompts(const struct settings *prompts, struct text_draft *draft)
{
    /* With room for the two of task_mark_prompt(). */
    struct prompt *list =
        ARENA_NEW(&draft->arena, struct prompt, json_object_size(prompts->json) + 2);
    draft->info.prompts = list;
    if (!list) {
        graph_fail(prompts->graph, ST_UNAVAILABLE, "out of memory");
        return;
    }

    const char *name;
    json_t *json;
    json_object_foreach(prompts->json, name, json)
    {
        const char *text = setting_string(prompts, name, "");
        size_t length = json_string_length(json);
        struct prompt prompt = {arena_strdup(&draft->arena, name),
                                {arena_strndup(&draft->arena, text, length), length}};
        if (!prompt.name || !prompt.text.bytes) {
            graph_fail(prompts->graph, ST_UNAVAILABLE, "out of memory");
            return;
        }
        list[draft->info.prompt_count++] = prompt;
    }
}

void task_mark_prompt(struct checkpoint *checkpoint, const char *name, const char *marker)
{
    struct text_info *info = &checkpoint->draft.info;
    struct prompt *prompt = (struct prompt *)text_find_prompt(info, name);
    if (!prompt) {
        prompt = (struct prompt *)&info->prompts[info->prompt_count++];
        *prompt = (struct prompt){name, text_of("")};
    }
    if (strncmp(prompt->text.bytes, marker, strlen(marker)) == 0)
        return;

    const char *marked =
        arena_strdup(&checkpoint->draft.arena,
                     graph_text(checkpoint->graph, "%s%s", marker, prompt->text.bytes));
    if (marked)
        prompt->text = text_of(marked);
    else
        graph_fail(checkpoint->graph, ST_UNAVAILABLE, "out of memory");
}

static void read_options(struct checkpoint *checkpoint)
{
    const struct settings *options = &checkpoint->options;
    struct text_info *info = &checkpoint->draft.info;
    struct settings prompts = settings_child(options, "prompts");
    copy_prompts(&prompts, &checkpoint->draft);

    int64_t kept_width = setting_count(options, "truncate_dim", 0);
    if (kept_width > 0 && task_takes_setting(checkpoint, options, "truncate_dim"))
        info->kept_width = kept_width;

    const char *name = setting_string(options, "default_prompt_name", NULL);
    if (name && task_takes_setting(checkpoint, options, "default_prompt_name") &&
        !(info->default_prompt = text_find_prompt(info, name)))
        graph_fail(checkpoint->graph, ST_INVALID,
                   "%s: the default prompt '%.60s' is not among its prompts", options->path, name);
}

/* With no module after the transformer, its class tells what it gives. */
static enum feature_kind read_head(const struct checkpoint *checkpoint)
{
    enum text_kind kind = checkpoint->draft.info.kind;
    if (colbert_is_stanfords(checkpoint))
        return FEATURE_TOKENS;
    if (kind == TEXT_SPARSE_EMBEDDER && has_head(checkpoint, "ForMaskedLM"))
        return FEATURE_TOKEN_LOGITS;

    if (kind == TEXT_CLASSIFIER ? has_head(checkpoint, "ForCausalLM") : kind != TEXT_EMBEDDER)
        graph_fail(checkpoint->graph, ST_INVALID,
                   "%s: the model is a %s, and no modules.json lists what follows its "
                   "transformer; restore that file",
                   checkpoint->options.path, library_classes[kind]);
    if (kind == TEXT_CLASSIFIER || has_head(checkpoint, "ForSequenceClassification"))
        return FEATURE_SCORES;
    if (has_head(checkpoint, "ForTokenClassification") ||
        has_head(checkpoint, "ForQuestionAnswering"))
        return FEATURE_TOKEN_SCORES;

    refuse_other_heads(checkpoint);
    return FEATURE_TOKENS;
}

enum feature_kind task_read(struct checkpoint *checkpoint)
{
    struct text_info *info = &checkpoint->draft.info;
    info->kind = read_kind(checkpoint);
    enum feature_kind wanted = read_transformer_output(checkpoint);
    if (wanted == FEATURE_TOKENS && !modules_follow(checkpoint))
        wanted = read_head(checkpoint);
    else if (wanted == FEATURE_TOKEN_LOGITS || wanted == FEATURE_CAUSAL_LOGITS)
        task_takes_setting(checkpoint, &checkpoint->sentence, "transformer_task");

    if (wanted == FEATURE_SCORES)
        info->kind = TEXT_CLASSIFIER;
    if (wanted == FEATURE_TOKEN_SCORES)
        info->kind = has_head(checkpoint, "ForQuestionAnswering") ? TEXT_QUESTION_ANSWERER
                                                                  : TEXT_TOKEN_CLASSIFIER;
    info->is_causal_lm = info->kind == TEXT_EMBEDDER && has_head(checkpoint, "ForCausalLM");
    if (wanted == FEATURE_SENTENCE)
        task_takes_setting(checkpoint, &checkpoint->sentence, "modality_config");
    read_options(checkpoint);
    return wanted;
}

/* Texts */

/* -1 if nothing tells. */
static double read_positions(const struct checkpoint *checkpoint)
{
    const struct architecture *architecture = checkpoint->architecture;
    return setting_real(&checkpoint->config, "max_position_embeddings",
                        architecture ? (double)architecture->usual_positions : -1);
}

/* max_seq_length outranks the tokenizer's limit and the config's, but not `most`. */
static int64_t read_max_tokens(struct checkpoint *checkpoint, double most)
{
    double positions = read_positions(checkpoint);
    size_t tokenizer_limit = tokenizer_traits(checkpoint->draft.info.tokenizer)->max_tokens;
    double limit = MIN((double)tokenizer_limit, positions == -1 ? MOST_TOKENS : positions);
    limit = MIN(limit, most);

    double chosen = MIN(setting_real(&checkpoint->sentence, "max_seq_length", limit), most);
    if (chosen != limit && task_takes_setting(checkpoint, &checkpoint->sentence, "max_seq_length"))
        limit = chosen;

    if (limit >= 1)
        return (int64_t)limit;
    graph_fail(checkpoint->graph, ST_INVALID, "%s: its limit on a text's length is %g tokens",
               checkpoint->transformer_folder, limit);
    return 1;
}

void task_read_text_settings(struct checkpoint *checkpoint, int64_t most_tokens)
{
    const struct architecture *architecture = checkpoint->architecture;
    if (architecture && architecture->reserved_positions)
        checkpoint->draft.first_position = architecture->reserved_positions(&checkpoint->config);

    double most = (double)most_tokens;
    if (architecture && !architecture->has_relative_positions)
        most = MIN(most, read_positions(checkpoint) - (double)checkpoint->draft.first_position);

    struct text_info *info = &checkpoint->draft.info;
    info->max_tokens = (size_t)read_max_tokens(checkpoint, most);
    if (info->kind == TEXT_MULTI_VECTOR && graph_is_ok(checkpoint->graph))
        colbert_read(checkpoint, (int64_t)most);
    info->lowercases = setting_bool(&checkpoint->sentence, "do_lower_case", false) &&
                       task_takes_setting(checkpoint, &checkpoint->sentence, "do_lower_case");
    messages_read_template(checkpoint);
}

/* Labels */

/* As transformers' text-classification pipeline chooses. */
enum score_function config_read_score_function(const struct settings *config, int64_t label_count)
{
    if (setting_is(config, "problem_type", "regression"))
        return SCORE_LOGIT;
    if (setting_is(config, "problem_type", "multi_label_classification"))
        return SCORE_SIGMOID;

    setting_require(config, "problem_type", "single_label_classification");
    return label_count == 1 ? SCORE_SIGMOID : SCORE_SOFTMAX;
}

const char *const *config_read_labels(const struct settings *config, int64_t count,
                                      struct arena *arena)
{
    struct graph *graph = config->graph;
    struct settings names = settings_child(config, "id2label");
    const char **labels = ARENA_NEW(arena, const char *, (size_t)count);
    bool has_memory = labels != NULL;
    for (int i = 0; i < count && has_memory; i++) {
        const char *unnamed = graph_text(graph, "LABEL_%d", i);
        const char *label = setting_string(&names, graph_text(graph, "%d", i), unnamed);
        has_memory = (labels[i] = arena_strdup(arena, label)) != NULL;
    }

    if (!has_memory)
        graph_fail(graph, ST_UNAVAILABLE, "out of memory");
    return labels;
}

/* CrossEncoder may be told what to apply to a logit. The rerank APIs leave it to the request to
 * choose between the logit and its sigmoid, and have no way to ask for a third. */
static void check_activation(const struct settings *file, const char *key)
{
    const char *dot = strrchr(setting_string(file, key, ".Sigmoid"), '.');
    if (!dot || (strcmp(dot, ".Sigmoid") != 0 && strcmp(dot, ".Identity") != 0))
        setting_refuse(file, key);
}

void task_read_labels(struct checkpoint *checkpoint)
{
    const struct settings *config = &checkpoint->config;
    struct text_draft *draft = &checkpoint->draft;
    draft->info.label_scores = config_read_score_function(config, draft->info.width);
    if (draft->info.width == 1) {
        struct settings older = settings_child(config, "sentence_transformers");
        check_activation(&checkpoint->options, "activation_fn");
        check_activation(&older, "activation_fn");
        check_activation(config, "sbert_ce_default_activation_function");
    }

    draft->info.labels = config_read_labels(config, draft->info.width, &draft->arena);
}
