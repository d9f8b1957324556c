/* sampling_fields.c: the fields that every generation API has, by OpenAI's names and vLLM's,
 * and those that none may pass over. */
#include "models/generation/fields.h"

#define AT(member) .offset = offsetof(struct generation_request, member)

/* To llama.cpp and vLLM, -1 asks for a random one. */
enum status field_read_seed(struct field_reader *reader, const struct json_tree *value, void *place)
{
    struct generation_request *request = place;
    size_t natural;
    int64_t integer = 0;
    bool is_natural = field_read_count(reader, value, &natural) == ST_OK;
    if (!is_natural)
        TRY(field_read_integer(reader, value, &integer));

    request->seed = is_natural ? natural : (uint64_t)integer;
    request->has_seed = integer != -1;
    return ST_OK;
}

/* An empty string stops nothing. */
static enum status read_stop(struct field_reader *reader, const struct json_tree *value,
                             void *place)
{
    struct text **end = place;
    TRY(field_read_text(reader, value, *end));
    *end += value->text.length > 0;
    return ST_OK;
}

enum status field_read_stops(struct field_reader *reader, const struct json_tree *value,
                             void *place)
{
    struct text *stops = ARENA_NEW(reader->arena, struct text, value->count + 1), *end = stops;
    if (!stops)
        return arena_fail(reader->arena, reader->err);
    TRY(value->kind == JSON_KIND_ARRAY ? field_read_each(reader, value, read_stop, &end)
                                       : read_stop(reader, value, &end));

    struct generation_request *request = place;
    request->stop_strings = stops;
    request->stop_count = (size_t)(end - stops);
    return ST_OK;
}

static enum status read_biases(struct field_reader *reader, const struct json_tree *value,
                               void *place)
{
    if (value->kind != JSON_KIND_OBJECT)
        return field_expected(reader, value, "an object");
    struct logit_bias *biases = ARENA_NEW(reader->arena, struct logit_bias, value->count);
    if (!biases)
        return arena_fail(reader->arena, reader->err);

    for (size_t i = 0; i < value->count; i++) {
        const struct json_tree *member = &value->children[i];
        struct json_tree id = {.kind = JSON_KIND_OTHER, .text = text_of(member->key)};
        if (field_read_integer(reader, &id, &biases[i].id) != ST_OK)
            return fail(reader->err, ST_INVALID, "expected a token id as a key, found '%.40s'",
                        member->key);
        TRY(field_read_real(reader, member, &biases[i].bias));
    }

    struct generation_request *request = place;
    request->biases = biases;
    request->bias_count = value->count;
    return ST_OK;
}

const struct request_field sampling_fields[] = {
    {"max_tokens", field_read_count, AT(max_tokens)},
    {"n", field_read_count, AT(choice_count)},
    {"num_beams", field_read_count, AT(beam_count)},
    {"temperature", field_read_real, AT(sampling.temperature)},
    {"top_k", field_read_real, AT(sampling.top_k)},
    {"top_p", field_read_real, AT(sampling.top_p)},
    {"min_p", field_read_real, AT(sampling.min_p)},
    {"presence_penalty", field_read_real, AT(sampling.presence_penalty)},
    {"frequency_penalty", field_read_real, AT(sampling.frequency_penalty)},
    {"repetition_penalty", field_read_real, AT(sampling.repetition_penalty)},
    {"ignore_eos", field_read_bool, AT(ignores_end_tokens)},
    {"cache_salt", field_read_text, AT(cache_salt)},
    {"seed", .read = field_read_seed},
    {"stop", .read = field_read_stops},
    {"logit_bias", .read = read_biases},
    {0},
};

/* To pass over one of these would give a reply that was not asked for. */
const struct request_field refused_fields[] = {
    /* OpenAI's chat and completions */
    REFUSED_FIELD("add_generation_prompt", NULL),
    REFUSED_FIELD("add_special_tokens", "false"),
    REFUSED_FIELD("audio", NULL),
    REFUSED_FIELD("chat_template", NULL),
    REFUSED_FIELD("chat_template_kwargs", ""),
    REFUSED_FIELD("continue_final_message", NULL),
    REFUSED_FIELD("documents", ""),
    REFUSED_FIELD("echo", "false"),
    REFUSED_FIELD("function_call", "none"),
    REFUSED_FIELD("functions", ""),
    REFUSED_FIELD("logprobs", "false"),
    REFUSED_FIELD("max_completion_tokens", NULL),
    REFUSED_FIELD("messages", NULL),
    REFUSED_FIELD("modalities", "text"),
    REFUSED_FIELD("moderation", NULL),
    REFUSED_FIELD("parallel_tool_calls", "true"),
    REFUSED_FIELD("prompt", NULL),
    REFUSED_FIELD("reasoning_effort", NULL),
    REFUSED_FIELD("response_format", NULL),
    REFUSED_FIELD("tool_choice", "none"),
    REFUSED_FIELD("tools", ""),
    REFUSED_FIELD("top_logprobs", "0"),
    REFUSED_FIELD("verbosity", "medium"),
    REFUSED_FIELD("web_search_options", NULL),

    /* OpenAI's responses */
    REFUSED_FIELD("background", "false"),
    REFUSED_FIELD("context_management", ""),
    REFUSED_FIELD("conversation", NULL),
    REFUSED_FIELD("include", ""),
    REFUSED_FIELD("input", NULL),
    REFUSED_FIELD("instructions", ""),
    REFUSED_FIELD("max_output_tokens", NULL),
    REFUSED_FIELD("previous_response_id", NULL),
    REFUSED_FIELD("reasoning", ""),
    REFUSED_FIELD("text", ""),
    REFUSED_FIELD("truncation", "disabled"),

    /* Anthropic's messages */
    REFUSED_FIELD("container", NULL),
    REFUSED_FIELD("mcp_servers", ""),
    REFUSED_FIELD("output_config", ""),
    REFUSED_FIELD("output_format", NULL),
    REFUSED_FIELD("stop_sequences", ""),
    REFUSED_FIELD("system", ""),
    REFUSED_FIELD("thinking", NULL),

    /* Triton */
    REFUSED_FIELD("exclude_input_in_output", "true"),
    REFUSED_FIELD("lora_name", ""),
    REFUSED_FIELD("parameters", ""),
    REFUSED_FIELD("sampling_parameters", ""),
    REFUSED_FIELD("text_input", NULL),

    /* Other servers */
    REFUSED_FIELD("allowed_token_ids", NULL),
    REFUSED_FIELD("bad_words", ""),
    REFUSED_FIELD("best_of", "1"),
    REFUSED_FIELD("dry_multiplier", "0"),
    REFUSED_FIELD("grammar", ""),
    REFUSED_FIELD("guided_choice", NULL),
    REFUSED_FIELD("guided_grammar", NULL),
    REFUSED_FIELD("guided_json", NULL),
    REFUSED_FIELD("guided_regex", NULL),
    REFUSED_FIELD("include_stop_str_in_output", "false"),
    REFUSED_FIELD("json_schema", NULL),
    REFUSED_FIELD("length_penalty", "1"),
    REFUSED_FIELD("min_tokens", "0"),
    REFUSED_FIELD("mirostat", "0"),
    REFUSED_FIELD("prompt_logprobs", NULL),
    REFUSED_FIELD("repeat_penalty", "1"),
    REFUSED_FIELD("skip_special_tokens", "true"),
    REFUSED_FIELD("stop_token_ids", ""),
    REFUSED_FIELD("structured_outputs", ""),
    REFUSED_FIELD("suffix", ""),
    REFUSED_FIELD("truncate_prompt_tokens", NULL),
    REFUSED_FIELD("typical_p", "1"),
    REFUSED_FIELD("use_beam_search", "false"),
    REFUSED_FIELD("xtc_probability", "0"),
    {0},
};
