/* presets.c: the first preset is generation_config.json, or without that file config.json. Each of
 * the config's task_specific_params is that with some changes.
 *
 * transformers' max_length and min_length count the decoder's start token. */
#include "models/checkpoint/seq2seq/presets.h"

#include <inttypes.h>

#include "base/macros.h"
#include "models/checkpoint/decoder/generator.h"

/* As in transformers' pipelines. */
#define USUAL_MAX_TOKENS 256

static int32_t read_id(const struct settings *file, const char *key, int64_t fallback,
                       int64_t vocabulary)
{
    int64_t id = setting_count(file, key, fallback);
    if (id >= vocabulary)
        graph_fail(file->graph, ST_INVALID,
                   "%s: '%s' is %" PRId64 ", which is outside the vocabulary of %" PRId64,
                   file->path, key, id, vocabulary);
    return (int32_t)id;
}

static enum early_stopping read_early_stopping(const struct settings *file)
{
    if (!json_is_string(setting_json(file, "early_stopping")))
        return setting_bool(file, "early_stopping", false) ? STOPS_AT_ONCE : STOPS_WHEN_BEHIND;

    setting_require(file, "early_stopping", "never");
    return STOPS_WHEN_HOPELESS;
}

static struct search read_search(const struct settings *file, int64_t vocabulary)
{
    int64_t min_length = setting_count(file, "min_length", 0);
    return (struct search){
        .beam_count = (size_t)setting_size(file, "num_beams", 1),
        .length_penalty = setting_real(file, "length_penalty", 1),
        .early_stopping = read_early_stopping(file),
        .min_tokens = (size_t)setting_count(file, "min_new_tokens", MAX(min_length - 1, 0)),
        .no_repeat_ngram_size = (size_t)setting_count(file, "no_repeat_ngram_size", 0),
        .first_id = read_id(file, "forced_bos_token_id", -1, vocabulary),
        .last_id = read_id(file, "forced_eos_token_id", -1, vocabulary),
    };
}

static void refuse_lacked(const struct settings *file, const struct task_preset *preset)
{
    static const char *const applied[] = {
        "num_beams",           "no_repeat_ngram_size", "min_length", "min_new_tokens",
        "forced_bos_token_id", "forced_eos_token_id",  NULL};
    defaults_refuse_lacked(file, applied);
    setting_require_real(file, "num_beam_groups", 1);
    setting_require_real(file, "num_return_sequences", 1);
    if (setting_has_content(file, "forced_decoder_ids"))
        setting_refuse(file, "forced_decoder_ids");

    if (preset->search.beam_count > MAX_BEAMS)
        setting_refuse(file, "num_beams");
    if (preset->search.beam_count > 1) {
        setting_forbid(file, "do_sample");
        setting_forbid(file, "renormalize_logits");
    }
}

/* `task` is one of the task_specific_params, and has no JSON for the first preset. */
static struct task_preset read_preset(const struct settings *general, const struct settings *task,
                                      int64_t vocabulary)
{
    struct settings file = {general->graph, task->json ? task->path : general->path, json_object()};
    if (json_object_update(file.json, general->json) != 0 ||
        (task->json && json_object_update(file.json, task->json) != 0))
        graph_fail(file.graph, ST_UNAVAILABLE, "out of memory");

    int64_t max_length = setting_size(&file, "max_length", USUAL_MAX_TOKENS + 1);
    struct task_preset preset = {
        .max_tokens = (size_t)setting_size(&file, "max_new_tokens", max_length - 1),
        .search = read_search(&file, vocabulary),
        .sampling = defaults_read_sampling(&file),
        .samples = setting_bool(&file, "do_sample", false),
    };
    refuse_lacked(&file, &preset);
    settings_close(&file);
    return preset;
}

static void add_preset(struct decoder_parts *parts, struct task_preset preset, const char *name,
                       const char *prefix, struct graph *graph)
{
    struct encoder_parts *encoder = &parts->encoder;
    struct task_preset *presets =
        arena_grow(&parts->arena, (void *)encoder->presets, encoder->preset_count, sizeof preset);
    preset.name = arena_strdup(&parts->arena, name);
    preset.prefix = (struct text){arena_strdup(&parts->arena, prefix), strlen(prefix)};
    if (!presets || !preset.name || !preset.prefix.bytes) {
        graph_fail(graph, ST_UNAVAILABLE, "out of memory");
        return;
    }

    /* Such as "summarization_xsum" or "translation_en_to_de". */
    preset.task = TASK_TEXT2TEXT_GENERATION;
    if (strstr(name, "summarization") == name)
        preset.task = TASK_SUMMARIZATION;
    if (strstr(name, "translation") == name)
        preset.task = TASK_TRANSLATION;

    /* The model's task is one that all but the first agree on. */
    bool agrees = encoder->preset_count <= 1 || preset.task == encoder->task;
    encoder->task = agrees ? preset.task : TASK_TEXT2TEXT_GENERATION;
    presets[encoder->preset_count++] = preset;
    encoder->presets = presets;
}

static void read_presets(const struct settings *general, const struct settings *config,
                         int64_t vocabulary, struct decoder_parts *parts)
{
    const char *prefix = setting_string(config, "prefix", "");
    struct task_preset first = read_preset(general, &(struct settings){0}, vocabulary);
    add_preset(parts, first, model_task_name(TASK_TEXT2TEXT_GENERATION), prefix, config->graph);
    parts->sampling = first.sampling;
    if (!first.samples)
        parts->sampling.temperature = 0;

    struct settings tasks = settings_child(config, "task_specific_params");
    const char *name;
    json_t *json;
    json_object_foreach(tasks.json, name, json)
    {
        struct settings task = settings_child(&tasks, name);
        add_preset(parts, read_preset(general, &task, vocabulary), name,
                   setting_string(&task, "prefix", prefix), config->graph);
    }
}

void presets_from_folder(const char *folder, const struct settings *config,
                         const struct seq2seq_spec *spec, struct decoder_parts *parts)
{
    int64_t vocabulary = spec->decoder.size.vocabulary;
    struct settings file = settings_open(config->graph, folder, "generation_config.json");
    const struct settings *general = file.json ? &file : config;

    defaults_add_end_tokens(setting_json(&file, "eos_token_id") ? &file : config, vocabulary,
                            parts);
    if (parts->end_count == 0)
        defaults_add_end_token(config->graph, spec->usual_end_id, vocabulary, parts);

    parts->sampling = SAMPLING_PLAIN;
    if (spec->bins == 0) {
        const char *key = "decoder_start_token_id";
        parts->encoder.start_id =
            read_id(general, key, setting_count(config, key, spec->usual_start_id), vocabulary);
        read_presets(general, config, vocabulary, parts);
    }
    settings_close(&file);
}
