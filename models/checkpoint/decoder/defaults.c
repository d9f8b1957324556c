/* defaults.c: how a model's files say to sample, and which tokens end a reply. */
#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/macros.h"
#include "models/checkpoint/decoder/generator.h"

/* Real models have a handful. The bound keeps the engine's check of each token short. */
#define MAX_END_TOKENS 256

/* As in a request. */
#define MOST_TEMPERATURE 100.0
#define MOST_REPETITION_PENALTY 1000.0

/* End tokens */

/* Files name ids that the model cannot give, such as -1, to say that there is none. */
void defaults_add_end_token(struct graph *graph, int64_t id, int64_t vocabulary,
                            struct decoder_parts *parts)
{
    bool is_new = id >= 0 && id < MIN(vocabulary, INT32_MAX);
    for (size_t i = 0; i < parts->end_count && is_new; i++)
        is_new = parts->end_ids[i] != id;
    if (!is_new)
        return;

    if (parts->end_count == MAX_END_TOKENS) {
        graph_fail(graph, ST_UNSUPPORTED, "its eos_token_id lists over %d tokens", MAX_END_TOKENS);
        return;
    }

    int32_t *ids = arena_grow(&parts->arena, (void *)parts->end_ids, parts->end_count, sizeof *ids);
    if (!ids) {
        graph_fail(graph, ST_UNAVAILABLE, "out of memory");
        return;
    }
    ids[parts->end_count++] = (int32_t)id;
    parts->end_ids = ids;
}

static void add_end_token(struct generator_draft *draft, int64_t id)
{
    defaults_add_end_token(draft->graph, id, draft->spec.size.vocabulary, &draft->parts);
}

void defaults_add_end_tokens(const struct settings *file, int64_t vocabulary,
                             struct decoder_parts *parts)
{
    const json_t *ids = setting_json(file, "eos_token_id");
    size_t count = json_is_array(ids) ? json_array_size(ids) : ids != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_is_array(ids) ? json_array_get(ids, i) : ids;
        if (json_is_integer(id))
            defaults_add_end_token(file->graph, json_integer_value(id), vocabulary, parts);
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

/* Checkpoints */

static double read_within(const struct settings *file, const char *key, double usual, double least,
                          double most)
{
    double value = setting_real(file, key, usual);
    if (value < least || value > most)
        graph_fail(file->graph, ST_INVALID, "%s: '%s' is %g, which is out of range", file->path,
                   key, value);
    return value;
}

/* How to sample. Whether to is `do_sample`, which is the caller's to apply. */
struct sampling defaults_read_sampling(const struct settings *file)
{
    return (struct sampling){
        .temperature = read_within(file, "temperature", 1, 0, MOST_TEMPERATURE),
        .top_k = floor(read_within(file, "top_k", 0, -1, INT32_MAX)),
        .top_p = read_within(file, "top_p", 1, 0, 1),
        .min_p = read_within(file, "min_p", 0, 0, 1),
        .repetition_penalty = read_within(file, "repetition_penalty", 1,
                                          1 / MOST_REPETITION_PENALTY, MOST_REPETITION_PENALTY),
        .presence_penalty = read_within(file, "presence_penalty", 0, -2, 2),
        .frequency_penalty = read_within(file, "frequency_penalty", 0, -2, 2),
    };
}

/* A setting that we lack, and the number with which it does nothing. */
struct lacked_setting {
    const char *key;
    double neutral; /* NAN if no number is */
};

static bool is_idle(const struct settings *file, const struct lacked_setting *lacked)
{
    const json_t *value = setting_json(file, lacked->key);
    return !setting_has_content(file, lacked->key) || json_is_false(value) ||
           (json_is_array(value) && json_array_size(value) == 0) ||
           (json_is_number(value) && json_number_value(value) == lacked->neutral);
}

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

void defaults_refuse_lacked(const struct settings *file, const char *const *applied)
{
    for (const struct lacked_setting *lacked = lacked_in_transformers; lacked->key; lacked++) {
        const char *const *key = applied;
        while (*key && strcmp(*key, lacked->key) != 0)
            key++;
        if (!*key && !is_idle(file, lacked))
            setting_refuse(file, lacked->key);
    }
}

void defaults_from_folder(struct generator_draft *draft, const char *folder,
                          const struct settings *config)
{
    struct settings file = settings_open(draft->graph, folder, "generation_config.json");
    const struct settings *source = file.json ? &file : config;
    defaults_refuse_lacked(source, (const char *[]){NULL});
    draft->parts.sampling = defaults_read_sampling(source);
    if (!setting_bool(source, "do_sample", true))
        draft->parts.sampling.temperature = 0;

    const struct settings *listing[] = {&file, config, &draft->spec.settings};
    for (size_t i = 0; i < COUNT_OF(listing); i++)
        defaults_add_end_tokens(listing[i], draft->spec.size.vocabulary, &draft->parts);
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

/* A file's sampling keys are hints, and it is hard to edit, so none of them fails the load. */
static void pass_over(const struct settings *keys, const char *key, const char *reason)
{
    log_warning("%s: '%s' is not applied: %s", keys->path, key, reason);
}

static double read_hint(const struct settings *keys, const char *key, double usual, double least,
                        double most)
{
    const json_t *json = setting_json(keys, key);
    double value = json_number_value(json);
    if (json_is_number(json) && value >= least && value <= most)
        return value;
    if (json)
        pass_over(keys, key, "it is not a number within the range");
    return usual;
}

/* In llama.cpp, a negative temperature is greedy, a negative top_k keeps all, and a penalty over
 * the last 0 tokens is none. */
static struct sampling read_hints(const struct settings *keys)
{
    double temperature = read_hint(keys, "temp", 1, -INFINITY, MOST_TEMPERATURE);
    double top_k = read_hint(keys, "top_k", 0, -INFINITY, INT32_MAX);
    double penalty =
        read_hint(keys, "penalty_repeat", 1, 1 / MOST_REPETITION_PENALTY, MOST_REPETITION_PENALTY);
    double window = read_hint(keys, "penalty_last_n", -1, -INFINITY, INFINITY);
    if (penalty != 1 && window > 0)
        pass_over(keys, "penalty_last_n", "the repetition penalty counts all earlier tokens");

    return (struct sampling){
        .temperature = fmax(temperature, 0),
        .top_k = floor(fmax(top_k, 0)),
        .top_p = read_hint(keys, "top_p", 1, 0, 1),
        .min_p = read_hint(keys, "min_p", 0, 0, 1),
        .repetition_penalty = window == 0 ? 1 : penalty,
    };
}

static void warn_of_lacked_hints(const struct settings *keys, struct sampling sampling)
{
    static const char *const samplers[] = {"mirostat", "xtc_probability"};
    for (size_t i = 0; i < COUNT_OF(samplers); i++)
        if (json_number_value(setting_json(keys, samplers[i])) != 0)
            pass_over(keys, samplers[i], "tensord lacks this sampler");

    bool has_steps = sampling.temperature != 1 || sampling.top_k != 0 || sampling.top_p != 1 ||
                     sampling.min_p != 0 || sampling.repetition_penalty != 1;
    if (has_steps && setting_json(keys, "sequence"))
        pass_over(keys, "sequence", "the order is always penalties, temp, top_k, top_p, min_p");
}

/* A file keeps only one of a checkpoint's end tokens, so the others are known by their text. As in
 * llama.cpp, the tokens that pad code or start another file or repository end a reply too. */
void defaults_from_gguf(struct generator_draft *draft)
{
    static const char *const roles[] = {"eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"};
    static const char *const texts[] = {
        "<|eot_id|>",    "<|eom_id|>",    "<|end_of_text|>", "<|im_end|>",    "<|end|>",
        "<end_of_turn>", "<|endoftext|>", "<|fim_pad|>",     "<fim-pad>",     "<fim_pad>",
        "<PAD>",         "[PAD]",         "<|fim_repo|>",    "<|repo_name|>", "<fim-repo>",
        "<REPO>",        "<reponame>",    "<|file_sep|>"};

    struct settings keys = gguf_settings(draft->graph, draft->weights.gguf, "general.sampling");
    draft->parts.sampling = read_hints(&keys);
    warn_of_lacked_hints(&keys, draft->parts.sampling);
    settings_close(&keys);

    for (size_t i = 0; i < COUNT_OF(roles); i++)
        add_end_token(draft, gguf_token_id(draft, roles[i]));
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        add_end_token(draft, detokenizer_find(draft->parts.detokenizer, texts[i]));
}
