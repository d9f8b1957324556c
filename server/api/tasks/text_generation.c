/* text_generation.c: continues a plain prompt, in the form of Text Generation Inference. It
 * streams, so it is a route of generation/call.h. */
#include "server/api/generation/call.h"
#include "server/api/tasks/call.h"
#include "server/api/tasks/routes.h"

#define DEFAULT_MAX_TOKENS 100

/* The request */

static const struct json_tree *parameter_of(const struct generation_call *call, const char *key)
{
    return json_tree_member(json_tree_member(&call->body, "parameters"), key);
}

static bool is_on(const struct generation_call *call, const char *key)
{
    return parameter_of(call, key) && parameter_of(call, key)->is_true;
}

/* For a switch that is_on() looks up. */
static enum status check_switch(struct field_reader *reader, const struct json_tree *value,
                                void *place)
{
    (void)place;
    return field_read_bool(reader, value, &(bool){false});
}

static enum status read_seed(struct field_reader *reader, const struct json_tree *value,
                             void *place)
{
    struct generation_request *request = place;
    size_t seed;
    TRY(field_read_count(reader, value, &seed));
    request->seed = seed;
    request->has_seed = true;
    return ST_OK;
}

static enum status read_parameters(struct field_reader *reader, const struct json_tree *value,
                                   void *place)
{
    static const struct request_field fields[] = {
        {"max_new_tokens", field_read_count, IN_CALL(request.max_tokens)},
        {"temperature", field_read_real, IN_CALL(request.sampling.temperature)},
        {"top_k", field_read_real, IN_CALL(request.sampling.top_k)},
        {"top_p", field_read_real, IN_CALL(request.sampling.top_p)},
        {"repetition_penalty", field_read_real, IN_CALL(request.sampling.repetition_penalty)},
        {"frequency_penalty", field_read_real, IN_CALL(request.sampling.frequency_penalty)},
        {"seed", read_seed, IN_CALL(request)},
        {"stop", field_read_stops, IN_CALL(request)},
        {"do_sample", .read = check_switch},
        {"details", .read = check_switch},
        {"return_full_text", .read = check_switch},

        REFUSED_FIELD("best_of", "1"),
        REFUSED_FIELD("decoder_input_details", "false"),
        REFUSED_FIELD("top_n_tokens", "0"),
        REFUSED_FIELD("typical_p", "1"),
        REFUSED_FIELD("watermark", "false"),
        {0},
    };
    TRY(task_refuse_unlisted(reader, value, fields, NULL));
    return field_read_table(reader, value, fields, place);
}

static enum status read_prompt(struct field_reader *reader, const struct json_tree *value,
                               void *place)
{
    struct completion_prompt *prompt = ARENA_NEW(reader->arena, struct completion_prompt, 1);
    if (!prompt)
        return arena_fail(reader->arena, reader->err);

    struct generation_request *request = place;
    request->prompts = prompt;
    request->prompt_count = 1;
    return field_read_text(reader, value, &prompt->text);
}

static const struct request_field fields[] = {
    {"inputs", read_prompt, IN_CALL(request), .is_required = true},
    {"parameters", .read = read_parameters},
    {"stream", field_read_bool, IN_CALL(request.streams)},
    HARMLESS_FIELD("options"),
    {0},
};

/* Decoding is greedy unless the request asks for sampling, or says how to sample. */
static enum status prepare(struct generation_call *call, struct error *err)
{
    TRY(task_refuse_unlisted(&call->reader, &call->body, fields, NULL));

    struct generation_request *request = &call->request;
    if (request->max_tokens == 0)
        return fail(err, ST_INVALID, "parameters.max_new_tokens: expected 1 or more, found 0");

    bool samples =
        is_on(call, "do_sample") || parameter_of(call, "top_k") || parameter_of(call, "top_p");
    if (!parameter_of(call, "temperature"))
        request->sampling.temperature = samples ? 1 : 0;
    request->wants_logprobs = request->streams || is_on(call, "details");
    return ST_OK;
}

/* The reply */

static const struct generated_choice *choice_of(const struct generation_call *call)
{
    return &call_output(call)->choices[0];
}

static void write_generated_text(const struct generation_call *call, struct json_writer *json)
{
    struct generated_choice choice = *choice_of(call);
    if (is_on(call, "return_full_text"))
        choice.echo = call->request.prompts->text;
    json_write_text(
        json, "generated_text",
        call_take_text(&(struct output_cursor){0}, &choice, SEGMENT_CONTENT, json->buffer));
}

static void write_token(const struct generation_call *call, struct json_writer *json,
                        const char *key, struct token_logprob token, struct text text)
{
    json_begin_object(json, key);
    json_write_signed(json, "id", token.id);
    json_write_text(json, "text", text);
    json_write_float(json, "logprob", token.logprob);
    json_write_bool(json, "special",
                    detokenizer_is_special(call->generator->detokenizer, token.id));
    json_end_object(json);
}

static void write_details(const struct generation_call *call, struct json_writer *json)
{
    static const char *const reasons[] = {[FINISH_END_TOKEN] = "eos_token",
                                          [FINISH_STOP_STRING] = "stop_sequence",
                                          [FINISH_LENGTH] = "length",
                                          [FINISH_TOOL_CALLS] = "eos_token"};
    const struct generated_choice *choice = choice_of(call);
    json_begin_object(json, "details");
    json_write_string(json, "finish_reason", reasons[choice->finish]);
    json_write_unsigned(json, "generated_tokens", call_output(call)->output_tokens);
    if (call->request.has_seed)
        json_write_unsigned(json, "seed", call->request.seed);

    if (call->request.streams) {
        json_write_unsigned(json, "input_length", call_output(call)->prompt_tokens);
    } else {
        json_write_verbatim(json, "prefill", "[]");
        json_begin_array(json, "tokens");
        for (size_t i = 0; i < choice->token_count; i++) {
            struct token_logprob token = choice->tokens[i].token;
            write_token(call, json, NULL, token,
                        detokenizer_bytes(call->generator->detokenizer, token.id));
        }
        json_end_array(json);
    }
    json_end_object(json);
}

static void write_result(const struct generation_call *call, struct json_writer *json)
{
    write_generated_text(call, json);
    if (is_on(call, "details"))
        write_details(call, json);
}

static void write_whole(struct generation_call *call, struct json_writer *json)
{
    json_begin_array(json, NULL);
    json_begin_object(json, NULL);
    write_result(call, json);
    json_end_object(json);
    json_end_array(json);
}

/* The event of the next token. Text may be held back, as part of a character or of a stop string,
 * so a token brings all that has come since the one before. The last also brings the result. */
static void write_event(struct generation_call *call, struct buffer *out, bool is_last)
{
    const struct generated_choice *choice = choice_of(call);
    struct choice_progress *progress = &call->progress[0];
    struct json_writer json = event_begin(out, NULL);
    if (progress->tokens < choice->token_count) {
        struct token_logprob token = choice->tokens[progress->tokens++].token;
        json_write_unsigned(&json, "index", progress->tokens);
        write_token(call, &json, "token", token,
                    call_take_text(&progress->cursor, choice, SEGMENT_CONTENT, out));
    }
    if (is_last)
        write_result(call, &json);
    event_end(&json);
}

static void write_news(struct generation_call *call, struct buffer *out)
{
    const struct generated_choice *choice = choice_of(call);
    size_t kept_for_end = choice->finish != FINISH_NOT_YET;
    while (call->progress[0].tokens + kept_for_end < choice->token_count)
        write_event(call, out, false);
}

static void write_end(struct generation_call *call, struct buffer *out)
{
    write_event(call, out, true);
}

static void write_failure(struct generation_call *call, const struct refusal *refusal,
                          struct buffer *out)
{
    (void)call;
    buffer_append_text(out, "data: ");
    task_write_error(out, refusal);
    buffer_append_text(out, "\n\n");
}

void serve_text_generation(const struct api_call *call)
{
    static const struct generation_route route = {
        .fields = fields,
        .prompt_key = "inputs",
        .default_max_tokens = DEFAULT_MAX_TOKENS,
        .prepare = prepare,
        .write_error = task_write_error,
        .write_whole = write_whole,
        .write_news = write_news,
        .write_end = write_end,
        .write_failure = write_failure,
    };
    generation_serve(&(struct api_call){call->api, call->exchange, .model = call->model}, &route);
}
