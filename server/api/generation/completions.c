/* completions.c: OpenAI's completions, which continue plain prompts with no template. */
#include "server/api/generation/logprobs.h"
#include "server/api/generation/openai.h"
#include "server/api/generation/routes.h"

#define DEFAULT_MAX_TOKENS 16

/* The request */

static enum status read_id(struct field_reader *reader, const struct json_tree *value, void *place)
{
    int64_t **end = place;
    return field_read_integer(reader, value, (*end)++);
}

static enum status read_prompt(struct field_reader *reader, const struct json_tree *value,
                               void *place)
{
    struct completion_prompt **end = place, *prompt = (*end)++;
    if (value->kind == JSON_KIND_STRING)
        return field_read_text(reader, value, &prompt->text);
    if (value->kind != JSON_KIND_ARRAY)
        return field_expected(reader, value, "a string, or an array of token ids");
    if (value->count == 0)
        return fail(reader->err, ST_INVALID, "expected a prompt, found an empty array");

    int64_t *ids = ARENA_NEW(reader->arena, int64_t, value->count);
    if (!ids)
        return arena_fail(reader->arena, reader->err);
    prompt->ids = (struct id_list){ids, value->count};
    return field_read_each(reader, value, read_id, &ids);
}

static enum status read_prompts(struct field_reader *reader, const struct json_tree *value,
                                void *place)
{
    bool is_list = value->kind == JSON_KIND_ARRAY && value->count > 0 &&
                   value->children->kind != JSON_KIND_OTHER;
    struct generation_request *request = place;
    request->prompt_count = is_list ? value->count : 1;

    struct completion_prompt *end =
        ARENA_NEW(reader->arena, struct completion_prompt, request->prompt_count);
    if (!end)
        return arena_fail(reader->arena, reader->err);
    request->prompts = end;
    return is_list ? field_read_each(reader, value, read_prompt, &end)
                   : read_prompt(reader, value, &end);
}

/* It is the number of other tokens to list. Some clients send chat's boolean. */
static enum status read_logprobs(struct field_reader *reader, const struct json_tree *value,
                                 void *place)
{
    struct generation_request *request = place;
    request->wants_logprobs = value->kind != JSON_KIND_BOOL || value->is_true;
    return value->kind == JSON_KIND_BOOL ? ST_OK
                                         : field_read_count(reader, value, &request->top_logprobs);
}

static const struct request_field fields[] = {
    OPENAI_FIELDS,
    {"prompt", read_prompts, IN_CALL(request), .is_required = true},
    {"max_completion_tokens", field_read_count, IN_CALL(request.max_tokens)},
    {"logprobs", read_logprobs, IN_CALL(request)},
    {"echo", field_read_bool, IN_CALL(request.echoes)},
    {"response_format", openai_read_format, IN_CALL(request)},

    REFUSED_FIELD("add_special_tokens", "true"),
    {0},
};

/* The reply */

static const struct completion_kind kind = {"text_completion", "cmpl-"};

static struct text take_text(struct generation_call *call, struct buffer *out, size_t index)
{
    return call_take_text(&call->progress[index].cursor, &call_output(call)->choices[index],
                          SEGMENT_CONTENT, out);
}

static void write_choice(struct generation_call *call, struct json_writer *json, size_t index,
                         struct text text)
{
    json_write_text(json, "text", text);
    if (call->request.wants_logprobs)
        logprobs_write_columns(call, json, "logprobs", &call_output(call)->choices[index],
                               &call->progress[index]);
    else
        json_write_null(json, "logprobs");
}

static void write_whole_choice(struct generation_call *call, struct json_writer *json, size_t index)
{
    write_choice(call, json, index, take_text(call, json->buffer, index));
}

static void write_whole(struct generation_call *call, struct json_writer *json)
{
    openai_write_whole(call, json, kind, write_whole_choice);
}

static void write_choice_news(struct generation_call *call, struct buffer *out, size_t index)
{
    const struct generated_choice *choice = &call_output(call)->choices[index];
    struct choice_progress *progress = &call->progress[index];
    struct text text = take_text(call, out, index);
    progress->has_ended = choice->finish != FINISH_NOT_YET;
    if (text.length == 0 && progress->tokens == choice->token_count && !progress->has_ended)
        return;

    struct json_writer json = openai_begin_chunk(call, out, kind, index);
    write_choice(call, &json, index, text);
    openai_end_chunk(call, &json, choice->finish);
}

static void write_news(struct generation_call *call, struct buffer *out)
{
    openai_write_news(call, out, write_choice_news);
}

static void write_end(struct generation_call *call, struct buffer *out)
{
    openai_write_end(call, out, kind);
}

void serve_openai_completions(const struct api_call *call)
{
    static const struct generation_route route = {
        .fields = fields,
        .prompt_key = "prompt",
        .default_max_tokens = DEFAULT_MAX_TOKENS,
        .write_error = openai_write_error,
        .write_whole = write_whole,
        .write_news = write_news,
        .write_end = write_end,
        .write_failure = openai_write_failure,
    };
    generation_serve(call, &route);
}
