/* defaults.c: how a model's files say to sample, and which tokens end a reply. */
#include <float.h>
#include <math.h>

#include "base/macros.h"
#include "models/checkpoint/decoder/generator.h"

/* Real models have a handful. The bound keeps the engine's check of each token short. */
#define MAX_END_TOKENS 256

/* End tokens */

/* Files name ids that the model cannot give, such as -1, to say that there is none. */
static void add_end_token(struct generator_draft *draft, int64_t id)
{
    struct decoder_parts *parts = &draft->parts;
    bool is_new = id >= 0 && id < MIN(draft->spec.size.vocabulary, INT32_MAX);
    for (size_t i = 0; i < parts->end_count && is_new; i++)
        is_new = parts->end_ids[i] != id;
    if (!is_new)
        return;

    if (parts->end_count == MAX_END_TOKENS) {
        graph_fail(draft->graph, ST_UNSUPPORTED, "its eos_token_id lists over %d tokens",
                   MAX_END_TOKENS);
        return;
    }

    int32_t *ids = arena_grow(&parts->arena, (void *)parts->end_ids, parts->end_count, sizeof *ids);
    if (!ids) {
        graph_fail(draft->graph, ST_UNAVAILABLE, "out of memory");
        return;
    }
    ids[parts->end_count++] = (int32_t)id;
    parts->end_ids = ids;
}

static void add_listed_end_tokens(struct generator_draft *draft, const struct settings *file)
{
    const json_t *ids = setting_json(file, "eos_token_id");
    size_t count = json_is_array(ids) ? json_array_size(ids) : ids != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_is_array(ids) ? json_array_get(ids, i) : ids;
        if (json_is_integer(id))
            add_end_token(draft, json_integer_value(id));
        else
            graph_fail(file->graph, ST_INVALID,
                       "%s: 'eos_token_id' must be a whole number or a list of them", file->path);
    }
}

/* A token is its text, or an object with that as its content. */
static void add_tokenizer_end_token(struct generator_draft *draft, const char *folder,
                                    const char *file_name)
{
    struct settings file = settings_open(draft->graph, folder, file_name);
    const json_t *token = setting_json(&file, "eos_token");
    const char *text =
        json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
    if (text && *text)
        add_end_token(draft, detokenizer_find(draft->parts.detokenizer, text));
    settings_close(&file);
}

/* Sampling */

/* What one format calls the settings that we apply. */
struct sampling_keys {
    const char *temperature, *top_k, *top_p, *min_p, *repetition_penalty;
};

static double read_within(const struct settings *file, const char *key, double usual, double least,
                          double most)
{
    double value = setting_real(file, key, usual);
    if (value < least || value > most)
        graph_fail(file->graph, ST_INVALID, "%s: '%s' is %g, which is out of range", file->path,
                   key, value);
    return value;
}

static struct sampling read_sampling(const struct settings *file, struct sampling_keys keys)
{
    return (struct sampling){
        .temperature = read_within(file, keys.temperature, 1, 0, FLT_MAX),
        .top_k = floor(read_within(file, keys.top_k, 0, -1, INT32_MAX)),
        .top_p = read_within(file, keys.top_p, 1, 0, 1),
        .min_p = read_within(file, keys.min_p, 0, 0, 1),
        .repetition_penalty = read_within(file, keys.repetition_penalty, 1, FLT_MIN, FLT_MAX),
    };
}

/* A setting that we lack, and the number with which it does nothing. */
struct lacked_setting {
    const char *key;
    double neutral; /* NAN if no number is */
};

static void refuse_lacked(const struct settings *file, const struct lacked_setting *lacked)
{
    for (; lacked->key; lacked++) {
        const json_t *value = setting_json(file, lacked->key);
        bool is_idle = !setting_has_content(file, lacked->key) || json_is_false(value) ||
                       (json_is_array(value) && json_array_size(value) == 0) ||
                       (json_is_number(value) && json_number_value(value) == lacked->neutral);
        if (!is_idle)
            setting_refuse(file, lacked->key);
    }
}

/* Checkpoints */

/* Those that choose other tokens. How many tokens a reply may have is the request's to say. */
static const struct lacked_setting lacked_in_transformers[] = {
    {"num_beams", 1},
    {"penalty_alpha", 0},
    {"dola_layers", NAN},
    {"guidance_scale", 1},
    {"typical_p", 1},
    {"top_h", NAN},
    {"epsilon_cutoff", 0},
    {"eta_cutoff", 0},
    {"no_repeat_ngram_size", 0},
    {"encoder_no_repeat_ngram_size", 0},
    {"encoder_repetition_penalty", 1},
    {"exponential_decay_length_penalty", NAN},
    {"min_length", 0},
    {"min_new_tokens", 0},
    {"stop_strings", NAN},
    {"bad_words_ids", NAN},
    {"force_words_ids", NAN},
    {"constraints", NAN},
    {"sequence_bias", NAN},
    {"suppress_tokens", NAN},
    {"begin_suppress_tokens", NAN},
    {"forced_bos_token_id", NAN},
    {"forced_eos_token_id", NAN},
    {"token_healing", NAN},
    {"watermarking_config", NAN},
    {0},
};

void defaults_from_folder(struct generator_draft *draft, const char *folder,
                          const struct settings *config)
{
    struct settings file = settings_open(draft->graph, folder, "generation_config.json");
    struct sampling *sampling = &draft->parts.sampling;
    refuse_lacked(&file, lacked_in_transformers);
    *sampling = read_sampling(&file, (struct sampling_keys){"temperature", "top_k", "top_p",
                                                            "min_p", "repetition_penalty"});
    if (!setting_bool(&file, "do_sample", true))
        sampling->temperature = 0;

    add_listed_end_tokens(draft, &file);
    add_listed_end_tokens(draft, config);
    add_listed_end_tokens(draft, &draft->spec.settings);
    add_tokenizer_end_token(draft, folder, "tokenizer_config.json");
    add_tokenizer_end_token(draft, folder, "special_tokens_map.json");
    settings_close(&file);
}

/* GGUF */

int32_t gguf_token_id(const struct generator_draft *draft, const char *role)
{
    struct error cause;
    int64_t id = -1;
    const struct gguf *gguf = draft->weights.gguf;
    const char *key = graph_text(draft->graph, "tokenizer.ggml.%s_token_id", role);
    enum status status = gguf_integer(gguf, key, &id, &cause);
    if (status != ST_OK)
        graph_fail(draft->graph, status, "%s: %s", gguf_path(gguf), cause.text);
    return id >= 0 && id <= INT32_MAX ? (int32_t)id : -1;
}

/* A file keeps only one of a checkpoint's end tokens, so the others are known by their text. */
void defaults_from_gguf(struct generator_draft *draft)
{
    static const char *const roles[] = {"eos", "eot", "eom"};
    static const char *const texts[] = {"<|eot_id|>",   "<|eom_id|>", "<|end_of_text|>",
                                        "<|im_end|>",   "<|end|>",    "<end_of_turn>",
                                        "<|endoftext|>"};
    static const struct lacked_setting lacked[] = {
        {"mirostat", 0}, {"xtc_probability", 0}, {"penalty_last_n", -1}, {"sequence", NAN}, {0}};

    struct settings keys = gguf_settings(draft->graph, draft->weights.gguf, "general.sampling");
    refuse_lacked(&keys, lacked);
    draft->parts.sampling = read_sampling(
        &keys, (struct sampling_keys){"temp", "top_k", "top_p", "min_p", "penalty_repeat"});
    settings_close(&keys);

    for (size_t i = 0; i < COUNT_OF(roles); i++)
        add_end_token(draft, gguf_token_id(draft, roles[i]));
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        add_end_token(draft, detokenizer_find(draft->parts.detokenizer, texts[i]));
}
