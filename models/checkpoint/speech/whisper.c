/* whisper.c: reads how a Whisper checkpoint hears and writes. ../seq2seq/ builds its network.
 *
 * The settings are checked before any weight is read. Failures go to the graph. */
#include "models/checkpoint/speech/whisper.h"

#include <inttypes.h>

#include "base/macros.h"
#include "media/audio/mel.h"
#include "models/checkpoint/decoder/generator.h"
#include "models/checkpoint/seq2seq/load.h"
#include "models/speech/whisper.h"

/* OpenAI's own, for files that set none. */
#define NO_SPEECH_THRESHOLD 0.6
#define LOGPROB_THRESHOLD (-1.0)

/* The places in `forced_decoder_ids`. */
#define LANGUAGE_POSITION 1
#define TASK_POSITION 2

static const char *const task_names[SPEECH_TASK_COUNT] = {
    [SPEECH_TRANSCRIBE] = "transcribe",
    [SPEECH_TRANSLATE] = "translate",
};

bool checkpoint_is_whisper(const struct checkpoint *checkpoint)
{
    return setting_is(&checkpoint->config, "model_type", "whisper");
}

/* The features */

static void check_features(const struct settings *file, const struct settings *config)
{
    int64_t frames = FRAMES_PER_TIMESTAMP * setting_size(config, "max_source_positions", 1500);
    int64_t bands = setting_size(config, "num_mel_bins", 80);
    if (setting_size(file, "feature_size", 80) != bands ||
        setting_size(file, "chunk_length", 30) * MEL_FRAMES_PER_SECOND != frames)
        graph_fail(file->graph, ST_INVALID,
                   "%s: its 'feature_size' and 'chunk_length' do not give the %" PRId64
                   " bands and %" PRId64 " frames that the model takes",
                   file->path, bands, frames);

    setting_require(file, "feature_extractor_type", "WhisperFeatureExtractor");
    setting_require(file, "padding_side", "right");
    setting_require_real(file, "sampling_rate", MEL_SAMPLE_RATE);
    setting_require_real(file, "n_fft", MEL_FRAME_SAMPLES);
    setting_require_real(file, "hop_length", MEL_HOP_SAMPLES);
    setting_require_real(file, "padding_value", 0);
    setting_require_real(file, "dither", 0);
}

/* transformers 5 saves them inside the processor's file. With neither, the model's sizes count. */
static void read_features(const struct checkpoint *checkpoint)
{
    const char *folder = checkpoint->transformer_folder;
    struct settings processor = settings_open(checkpoint->graph, folder, "processor_config.json");
    struct settings own = settings_open(checkpoint->graph, folder, "preprocessor_config.json");
    struct settings inner = settings_child(&processor, "feature_extractor");
    if (inner.json || own.json)
        check_features(inner.json ? &inner : &own, &checkpoint->config);
    settings_close(&processor);
    settings_close(&own);
}

/* Tokens */

static void *allocate(const struct settings *file, struct whisper_settings *out, size_t count,
                      size_t element_bytes)
{
    void *array = arena_calloc(&out->arena, count, element_bytes);
    if (!array)
        graph_fail(file->graph, ST_UNAVAILABLE, "out of memory");
    return array;
}

static int32_t token_below(const struct settings *file, const char *key, const json_t *json,
                           int64_t limit)
{
    int64_t id = json_is_integer(json) ? json_integer_value(json) : -1;
    if (id >= 0 && id < limit)
        return (int32_t)id;

    graph_fail(file->graph, ST_INVALID, "%s: '%s' must give token ids from 0 to %" PRId64,
               file->path, key, limit - 1);
    return 0;
}

static int32_t read_token(const struct settings *file, const char *key, int64_t limit)
{
    return token_below(file, key, setting_json(file, key), limit);
}

static struct banned_tokens read_banned(const struct settings *file, const char *key,
                                        struct whisper_settings *out)
{
    const json_t *list = setting_json(file, key);
    if (list && !json_is_array(list))
        graph_fail(file->graph, ST_INVALID, "%s: '%s' must be a list", file->path, key);

    size_t count = json_array_size(list);
    int32_t *ids = allocate(file, out, count, sizeof *ids);
    for (size_t i = 0; ids && i < count; i++)
        ids[i] = token_below(file, key, json_array_get(list, i), out->first_timestamp);
    return (struct banned_tokens){ids, ids ? count : 0};
}

static void read_tokens(const struct settings *file, int64_t vocabulary,
                        struct whisper_settings *out)
{
    /* Two tokens lie before it, and the timestamps after it. */
    int32_t no_timestamps = read_token(file, "no_timestamps_token_id", vocabulary - 1);
    if (no_timestamps < 2)
        setting_refuse(file, "no_timestamps_token_id");
    out->no_timestamps_token = no_timestamps;
    out->no_speech_token = no_timestamps - 1;
    out->first_timestamp = no_timestamps + 1;

    const json_t *end = setting_json(file, "eos_token_id");
    end = json_array_size(end) == 1 ? json_array_get(end, 0) : end;
    out->end_token = token_below(file, "eos_token_id", end, no_timestamps);
    out->start_token = read_token(file, "decoder_start_token_id", no_timestamps);
    out->previous_token = setting_json(file, "prev_sot_token_id")
                              ? read_token(file, "prev_sot_token_id", no_timestamps)
                              : no_timestamps - 2;

    int64_t opening = setting_count(file, "max_initial_timestamp_index", INT32_MAX);
    out->last_opening_timestamp = (int32_t)MIN(out->first_timestamp + opening, vocabulary - 1);

    out->suppressed = read_banned(file, "suppress_tokens", out);
    out->suppressed_at_first = read_banned(file, "begin_suppress_tokens", out);
    for (size_t i = 0; i < out->suppressed.count; i++)
        if (out->suppressed.ids[i] == out->end_token)
            graph_fail(file->graph, ST_INVALID,
                       "%s: 'suppress_tokens' holds the end token, so no text could end",
                       file->path);
}

/* Languages and tasks */

/* "<|de|>" gives "de". NULL if memory runs out. */
static const char *code_of(const char *word, struct arena *arena)
{
    word += strspn(word, "<|");
    return arena_strndup(arena, word, strcspn(word, "|"));
}

static void read_languages(const struct settings *file, json_t *tokens,
                           struct whisper_settings *out)
{
    struct spoken_language *languages =
        allocate(file, out, json_object_size(tokens), sizeof *languages);
    out->languages = languages;

    const char *word;
    json_t *token;
    json_object_foreach(tokens, word, token)
    {
        const char *code = languages ? code_of(word, &out->arena) : NULL;
        if (!code) {
            graph_fail(file->graph, ST_UNAVAILABLE, "out of memory");
            return;
        }
        int32_t id = token_below(file, "lang_to_id", token, out->first_timestamp);
        if (id == out->end_token)
            setting_refuse(file, "lang_to_id");
        languages[out->language_count++] = (struct spoken_language){code, language_name(code), id};
    }

    struct settings tasks = settings_child(file, "task_to_id");
    for (int task = 0; task < SPEECH_TASK_COUNT; task++)
        out->task_tokens[task] = token_below(
            file, "task_to_id", setting_json(&tasks, task_names[task]), out->first_timestamp);
}

/* Older files give the language and the task as pairs of a position and a token. */
static void read_forced_tokens(const struct settings *file, struct whisper_settings *out)
{
    const json_t *pairs = setting_json(file, "forced_decoder_ids");
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        int64_t position = json_integer_value(json_array_get(json_array_get(pairs, i), 0));
        const json_t *token = json_array_get(json_array_get(pairs, i), 1);
        int64_t id = json_integer_value(token);
        bool is_understood = json_is_null(token) || id == out->no_timestamps_token;

        for (size_t at = 0; position == LANGUAGE_POSITION && at < out->language_count; at++) {
            if (id == out->languages[at].token) {
                out->language = &out->languages[at];
                is_understood = true;
            }
        }
        for (int task = 0; position <= TASK_POSITION && task < SPEECH_TASK_COUNT; task++) {
            if (id == out->task_tokens[task]) {
                out->task = (enum speech_task)task;
                is_understood = true;
            }
        }
        if (!is_understood)
            setting_refuse(file, "forced_decoder_ids");
    }
}

/* A model that was tuned for one language often names it. */
static void read_defaults(const struct settings *file, const struct settings *config,
                          struct whisper_settings *out)
{
    if (!setting_json(file, "language") && !setting_json(file, "task")) {
        read_forced_tokens(setting_json(file, "forced_decoder_ids") ? file : config, out);
        return;
    }

    if (setting_is(file, "task", task_names[SPEECH_TRANSLATE]))
        out->task = SPEECH_TRANSLATE;
    else
        setting_require(file, "task", task_names[SPEECH_TRANSCRIBE]);

    const char *word = setting_string(file, "language", NULL);
    const char *code = word ? code_of(word, &out->arena) : NULL;
    if (word && !code)
        graph_fail(file->graph, ST_UNAVAILABLE, "out of memory");
    else if (word && !(out->language = whisper_find_language(out, code)))
        setting_refuse(file, "language");
}

static void read_generation(const struct settings *file, const struct settings *config,
                            struct whisper_settings *out)
{
    static const char *const applied[] = {"suppress_tokens", "begin_suppress_tokens", NULL};
    static const struct spoken_language english = {"en", "english", -1};
    if (!setting_json(file, "no_timestamps_token_id")) {
        graph_fail(file->graph, ST_UNSUPPORTED,
                   "%s is missing or too old: it has no 'no_timestamps_token_id'. Copy that file "
                   "from the model that this one was tuned from",
                   file->path);
        return;
    }

    defaults_refuse_lacked(file, applied);
    setting_require_real(file, "repetition_penalty", 1);
    setting_forbid(file, "condition_on_prev_tokens");
    read_tokens(file, setting_size(config, "vocab_size", 51865), out);
    out->has_timestamps = setting_bool(file, "return_timestamps", false);
    out->no_speech_threshold = setting_real(file, "no_speech_threshold", NO_SPEECH_THRESHOLD);
    out->logprob_threshold = setting_real(file, "logprob_threshold", LOGPROB_THRESHOLD);

    json_t *languages = settings_child(file, "lang_to_id").json;
    out->is_multilingual = setting_bool(file, "is_multilingual", json_object_size(languages) > 0);
    if (!out->is_multilingual) {
        out->language = out->languages = &english;
        out->language_count = 1;
    } else if (json_object_size(languages) == 0) {
        graph_fail(file->graph, ST_INVALID, "%s has no 'lang_to_id'", file->path);
    } else {
        read_languages(file, languages, out);
        read_defaults(file, config, out);
    }
}

enum status checkpoint_load_whisper(struct checkpoint *checkpoint, const char *name,
                                    struct model **out, struct error *err)
{
    struct whisper_settings settings = {0};
    struct settings file =
        settings_open(checkpoint->graph, checkpoint->transformer_folder, "generation_config.json");
    read_features(checkpoint);
    read_generation(&file, &checkpoint->config, &settings);
    settings_close(&file);

    struct model *generator = NULL;
    enum status status = graph_status(checkpoint->graph, err);
    if (status == ST_OK)
        status = checkpoint_load_seq2seq(checkpoint, name, &generator, err);
    if (status == ST_OK)
        status = model_from_whisper(generator, &settings, out, err);
    if (status != ST_OK) {
        model_destroy(generator);
        arena_fini(&settings.arena);
    }
    return status;
}
