/* text2text.c: an encoder-decoder's translation, summary or other answer for each text.
 *
 * A request starts from one of the model's presets, and its parameters go over that. They have the
 * names of transformers' generate(). */
#include <stdio.h>

#include "models/generation/model.h"
#include "models/generation/output_cursor.h"
#include "server/api/tasks/call.h"
#include "server/api/tasks/routes.h"

struct text2text_options {
    const char *task, *source_language, *target_language;
    bool is_text_generation; /* so its reply passes for no summary and no translation */
    struct task_preset preset;
    struct generation_request request;
};

#define AT(member) .offset = offsetof(struct text2text_options, member)

/* Parameters */

static enum status read_positive(struct field_reader *reader, const struct json_tree *value,
                                 void *place)
{
    const size_t *count = place;
    TRY(field_read_count(reader, value, place));
    return *count > 0 ? ST_OK : fail(reader->err, ST_INVALID, "expected 1 or more, found 0");
}

/* It counts the decoder's start token. */
static enum status read_length(struct field_reader *reader, const struct json_tree *value,
                               void *place)
{
    size_t *tokens = place;
    TRY(field_read_count(reader, value, tokens));
    *tokens -= *tokens > 0;
    return ST_OK;
}

static enum status read_early_stopping(struct field_reader *reader, const struct json_tree *value,
                                       void *place)
{
    enum early_stopping *rule = place;
    if (value->kind == JSON_KIND_BOOL) {
        *rule = value->is_true ? STOPS_AT_ONCE : STOPS_WHEN_BEHIND;
        return ST_OK;
    }

    *rule = STOPS_WHEN_HOPELESS;
    return field_read_word(reader, value,
                           &(struct word_choice){.words = (const char *[]){"never", NULL}});
}

/* A single text is cut in the same way by all but the first. */
static enum status read_truncation(struct field_reader *reader, const struct json_tree *value,
                                   void *place)
{
    if (value->kind == JSON_KIND_BOOL)
        return field_read_bool(reader, value, place);

    static const char *const words[] = {"do_not_truncate", "longest_first", "only_first", NULL};
    struct word_choice choice = {.words = words};
    TRY(field_read_word(reader, value, &choice));
    *(bool *)place = choice.index > 0;
    return ST_OK;
}

/* To say how to sample is to ask for sampling, unless do_sample is false. */
static enum status read_sampling(struct field_reader *reader, const struct json_tree *value,
                                 void *place)
{
    struct task_preset *preset = place;
    struct sampling *sampling = &preset->sampling;
    preset->samples = true;
    return field_read_real(reader, value,
                           strcmp(value->key, "top_k") == 0   ? &sampling->top_k
                           : strcmp(value->key, "top_p") == 0 ? &sampling->top_p
                                                              : &sampling->temperature);
}

static field_fn read_parameters;

static const struct request_field fields[] = {
    {"task", field_read_string, AT(task)},
    {"src_lang", field_read_string, AT(source_language)},
    {"tgt_lang", field_read_string, AT(target_language)},
    {"truncation", read_truncation, AT(request.truncates)},

    {"max_length", read_length, AT(preset.max_tokens)},
    {"max_new_tokens", field_read_count, AT(preset.max_tokens)},
    {"min_length", read_length, AT(preset.search.min_tokens)},
    {"min_new_tokens", field_read_count, AT(preset.search.min_tokens)},
    {"num_beams", read_positive, AT(request.beam_count)},
    {"length_penalty", field_read_real, AT(preset.search.length_penalty)},
    {"early_stopping", read_early_stopping, AT(preset.search.early_stopping)},
    {"no_repeat_ngram_size", field_read_count, AT(preset.search.no_repeat_ngram_size)},
    {"repetition_penalty", field_read_real, AT(preset.sampling.repetition_penalty)},
    {"temperature", read_sampling, AT(preset)},
    {"top_k", read_sampling, AT(preset)},
    {"top_p", read_sampling, AT(preset)},
    {"do_sample", field_read_bool, AT(preset.samples)},
    {"seed", field_read_seed, AT(request)},
    {"stop", field_read_stops, AT(request)},
    {"generate_parameters", .read = read_parameters},

    REFUSED_FIELD("clean_up_tokenization_spaces", "false"),
    REFUSED_FIELD("details", "false"),
    REFUSED_FIELD("num_return_sequences", "1"),
    REFUSED_FIELD("return_full_text", "false"),
    {0},
};

static enum status read_parameters(struct field_reader *reader, const struct json_tree *value,
                                   void *place)
{
    TRY(task_refuse_unlisted(reader, value, fields, NULL));
    return field_read_table(reader, value, fields, place);
}

/* The request */

static enum status fail_with_tasks(const struct generator_info *info, struct error *err)
{
    error_append(err, "; its task_specific_params have");
    for (size_t i = 1; i < info->preset_count; i++)
        error_append(err, "%s %s", i > 1 ? "," : "", info->presets[i].name);
    error_append(err, "%s", info->preset_count > 1 ? "" : " none");
    return ST_INVALID;
}

static enum status find_preset(const struct model *model, const char *name, struct task_preset *out,
                               struct error *err)
{
    const struct generator_info *info = model->generator;
    for (size_t i = 0; i < info->preset_count; i++) {
        if (strcmp(info->presets[i].name, name) == 0) {
            *out = info->presets[i];
            return ST_OK;
        }
    }

    error_set(err, "model '%s' has no task '%.100s'", model->name, name);
    return fail_with_tasks(info, err);
}

/* Whether each of the model's tasks would put something more before the text. */
static bool lacks_prefix(const struct generator_info *info, struct text text)
{
    for (size_t i = 1; i < info->preset_count; i++) {
        struct text prefix = info->presets[i].prefix;
        struct text start = {text.bytes, MIN(text.length, prefix.length)};
        if (texts_equal(prefix, start) || texts_equal(prefix, info->presets->prefix))
            return false;
    }
    return info->preset_count > 1;
}

/* A model that tells its tasks by their prefixes would do any of them with a text that has none.
 * Of the client's methods, only text_generation() puts max_new_tokens right into the parameters. */
static enum status go_without_task(const struct task_call *call, struct text2text_options *options,
                                   struct error *err)
{
    const struct generator_info *info = call->model->generator;
    options->preset = *info->presets;

    size_t i = 0;
    while (i < call->count && !lacks_prefix(info, call->texts[i]))
        i++;
    if (i == call->count)
        return ST_OK;

    if (json_tree_member(json_tree_member(&call->body, "parameters"), "max_new_tokens")) {
        options->is_text_generation = true;
        return ST_OK;
    }

    error_set(err,
              "model '%s' must be told its task: give src_lang and tgt_lang, or a task, as in "
              "generate_parameters={'task': '%s'}. The task '%s' takes the text as it is",
              call->model->name, info->presets[1].name, info->presets->name);
    return fail_with_tasks(info, err);
}

/* A model that has one task does that, by the first of its presets for it. */
static enum status choose_preset(const struct task_call *call, struct text2text_options *options,
                                 struct error *err)
{
    const struct model *model = call->model;
    const char *from = options->source_language, *to = options->target_language;
    if (!from != !to || (from && options->task))
        return fail(err, ST_INVALID, "parameters: give both src_lang and tgt_lang, or else a task");
    if (options->task)
        return find_preset(model, options->task, &options->preset, err);
    if (!from && model->task == TASK_TEXT2TEXT_GENERATION)
        return go_without_task(call, options, err);
    if (!from) {
        options->preset = model->generator->presets[1];
        return ST_OK;
    }

    char name[128];
    snprintf(name, sizeof name, "translation_%.40s_to_%.40s", from, to);
    return find_preset(model, name, &options->preset, err);
}

static enum status make_prompts(struct task_call *call, struct text prefix,
                                struct generation_request *request, struct error *err)
{
    struct arena *arena = call->inference.arena;
    if (call->count > MAX_CHOICES)
        return fail(err, ST_INVALID, "inputs: there are %zu texts, and a request may have %d",
                    call->count, MAX_CHOICES);

    struct completion_prompt *prompts = ARENA_NEW(arena, struct completion_prompt, call->count);
    if (!prompts)
        return arena_fail(arena, err);
    request->prompts = prompts;
    request->prompt_count = call->count;

    for (size_t i = 0; i < call->count; i++) {
        struct text text = call->texts[i];
        char *bytes = arena_alloc(arena, prefix.length + text.length);
        if (!bytes)
            return arena_fail(arena, err);
        memcpy(mempcpy(bytes, prefix.bytes, prefix.length), text.bytes, text.length);
        prompts[i].text = (struct text){bytes, prefix.length + text.length};
    }
    return ST_OK;
}

/* The parameters have been read once, which has told the preset. */
static enum status prepare(struct task_call *call, struct error *err)
{
    struct text2text_options *options = call->options;
    const struct task_preset *preset = &options->preset;
    struct field_reader reader = {call->inference.arena, .err = err};
    TRY(choose_preset(call, options, err));
    TRY(field_read_optional(&reader, &call->body, "parameters", read_parameters, options));
    if (preset->max_tokens == 0)
        return fail(err, ST_INVALID,
                    "parameters: max_new_tokens must be 1 or more, and max_length 2 or more");

    struct generation_request *request = &options->request;
    request->choice_count = 1;
    request->max_tokens = preset->max_tokens;
    request->search = &preset->search;
    request->sampling = preset->sampling;
    if (!preset->samples)
        request->sampling.temperature = 0;

    call->inference.request.generation = request;
    return make_prompts(call, preset->prefix, request, err);
}

/* The reply */

/* The client does not say which key it will look for, so with no task the text is under each. */
static enum status encode(struct task_call *call, struct json_writer *json, struct error *err)
{
    const struct text2text_options *options = call->options;
    const struct generation *output = call->inference.binding.generation;
    enum model_task task = options->preset.task;

    json_begin_array(json, NULL);
    for (size_t i = 0; i < output->choice_count; i++) {
        struct text text = output_cursor_take(&(struct output_cursor){0}, &output->choices[i],
                                              SEGMENTS_OF(SEGMENT_CONTENT), call->inference.arena);
        if (!text.bytes)
            return arena_fail(call->inference.arena, err);

        json_begin_object(json, NULL);
        if (task == TASK_TEXT2TEXT_GENERATION)
            json_write_text(json, "generated_text", text);
        if (task != TASK_TRANSLATION && !options->is_text_generation)
            json_write_text(json, "summary_text", text);
        if (task != TASK_SUMMARIZATION && !options->is_text_generation)
            json_write_text(json, "translation_text", text);
        json_end_object(json);
    }
    json_end_array(json);
    return ST_OK;
}

void serve_text2text_generation(const struct api_call *call)
{
    static const struct text2text_options defaults = {0};
    static const struct task_route route = {
        .read_inputs = task_read_texts,
        .fields = fields,
        TASK_OPTIONS(defaults),
        .prepare = prepare,
        .encode = encode,
    };
    task_serve(call, &route);
}
