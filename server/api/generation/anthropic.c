/* anthropic.c: words a message of Anthropic's. Each segment of the reply is a block of its content.
 */
#include "server/api/generation/anthropic.h"

#include "server/api/generation/routes.h"

/* Clients need one, and send it back. It proves nothing here. */
#define SIGNATURE "unsigned"

static const struct block_kind {
    const char *type, *delta_type;
    const char *text_key; /* in a delta, and but for a call in the block too */
} block_kinds[] = {
    [SEGMENT_CONTENT] = {"text", "text_delta", "text"},
    [SEGMENT_REASONING] = {"thinking", "thinking_delta", "thinking"},
    [SEGMENT_TOOL_CALL] = {"tool_use", "input_json_delta", "partial_json"},
};

/* Errors */

static const char *error_type(int status)
{
    static const struct {
        int status;
        const char *type;
    } types[] = {
        {401, "authentication_error"}, {403, "permission_error"}, {404, "not_found_error"},
        {413, "request_too_large"},    {429, "rate_limit_error"}, {500, "api_error"},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].status == status)
            return types[i].type;
    return "invalid_request_error";
}

static void write_error_member(struct json_writer *json, const struct refusal *refusal)
{
    json_begin_object(json, "error");
    json_write_string(json, "type", error_type(busy_as_too_many(refusal->status)));
    json_write_string(json, "message", refusal->message);
    json_end_object(json);
}

int anthropic_write_error(struct buffer *body, const struct refusal *refusal)
{
    struct json_writer json = {.buffer = body};
    json_begin_object(&json, NULL);
    json_write_string(&json, "type", "error");
    write_error_member(&json, refusal);
    json_end_object(&json);
    return busy_as_too_many(refusal->status);
}

/* The message */

static void write_input(struct json_writer *json, struct text arguments)
{
    const char *object = arena_strndup(json->buffer->arena, arguments.bytes, arguments.length);
    json->buffer->has_failed |= !object;
    json_write_verbatim(json, "input", object ? object : "{}");
}

/* A stream begins each block with no text. */
static void write_block(struct json_writer *json, const char *key,
                        const struct reply_segment *segment, bool has_text)
{
    const struct block_kind *kind = &block_kinds[segment->kind];
    json_begin_object(json, key);
    json_write_string(json, "type", kind->type);
    if (segment->kind == SEGMENT_TOOL_CALL) {
        json_write_string(json, "id", segment->call_id);
        json_write_string(json, "name", segment->tool_name);
        write_input(json, has_text ? segment->text : text_of("{}"));
    } else {
        json_write_text(json, kind->text_key, has_text ? segment->text : text_of(""));
    }
    if (segment->kind == SEGMENT_REASONING)
        json_write_string(json, "signature", has_text ? SIGNATURE : "");
    json_end_object(json);
}

static void write_stop(struct json_writer *json, const struct generated_choice *choice)
{
    static const char *const reasons[] = {
        [FINISH_NOT_YET] = NULL,
        [FINISH_END_TOKEN] = "end_turn",
        [FINISH_STOP_STRING] = "stop_sequence",
        [FINISH_LENGTH] = "max_tokens",
        [FINISH_TOOL_CALLS] = "tool_use",
    };
    json_write_string(json, "stop_reason", reasons[choice->finish]);
    if (choice->finish == FINISH_STOP_STRING)
        json_write_text(json, "stop_sequence", choice->stop_string);
    else
        json_write_null(json, "stop_sequence");
}

static void write_usage(struct json_writer *json, const struct generation *output)
{
    json_begin_object(json, "usage");
    json_write_unsigned(json, "input_tokens", output->prompt_tokens - output->cached_tokens);
    json_write_unsigned(json, "cache_read_input_tokens", output->cached_tokens);
    json_write_unsigned(json, "cache_creation_input_tokens", 0);
    json_write_unsigned(json, "output_tokens", output->output_tokens);

    json_begin_object(json, "output_tokens_details");
    json_write_unsigned(json, "thinking_tokens", output->reasoning_tokens);
    json_end_object(json);
    json_end_object(json);
}

static void write_message(const struct generation_call *call, struct json_writer *json,
                          const char *key, const struct generated_choice *choice)
{
    json_begin_object(json, key);
    call_write_id(call, json, "id", "msg_");
    json_write_string(json, "type", "message");
    json_write_string(json, "role", "assistant");
    json_write_string(json, "model", call->inference.served->name);

    json_begin_array(json, "content");
    for (size_t i = 0; i < choice->segment_count; i++)
        write_block(json, NULL, &choice->segments[i], true);
    json_end_array(json);

    write_stop(json, choice);
    write_usage(json, call_output(call));
    json_end_object(json);
}

static void write_whole(struct generation_call *call, struct json_writer *json)
{
    write_message(call, json, NULL, call_output(call)->choices);
}

static void write_count(struct generation_call *call, struct json_writer *json)
{
    json_begin_object(json, NULL);
    json_write_unsigned(json, "input_tokens", call_output(call)->prompt_tokens);
    json_end_object(json);
}

/* Events */

static struct json_writer begin_block_event(struct buffer *out, const char *type, size_t index)
{
    struct json_writer json = event_begin(out, type);
    json_write_unsigned(&json, "index", index);
    return json;
}

static void write_delta(struct buffer *out, size_t index, const char *type, const char *key,
                        struct text text)
{
    struct json_writer json = begin_block_event(out, "content_block_delta", index);
    json_begin_object(&json, "delta");
    json_write_string(&json, "type", type);
    json_write_text(&json, key, text);
    json_end_object(&json);
    event_end(&json);
}

static void close_block(struct buffer *out, const struct generated_choice *choice, size_t index)
{
    if (choice->segments[index].kind == SEGMENT_REASONING)
        write_delta(out, index, "signature_delta", "signature", text_of(SIGNATURE));

    struct json_writer json = begin_block_event(out, "content_block_stop", index);
    event_end(&json);
}

static void open_block(struct buffer *out, const struct generated_choice *choice, size_t index)
{
    if (index > 0)
        close_block(out, choice, index - 1);

    struct json_writer json = begin_block_event(out, "content_block_start", index);
    write_block(&json, "content_block", &choice->segments[index], false);
    event_end(&json);
}

static void write_news(struct generation_call *call, struct buffer *out)
{
    const struct generated_choice *choice = call_output(call)->choices;
    struct choice_progress *progress = call->progress;
    if (!progress->has_begun) {
        struct json_writer json = event_begin(out, "message_start");
        write_message(call, &json, "message", &(struct generated_choice){0});
        event_end(&json);
    }
    progress->has_begun = true;

    for (struct segment_delta delta; output_cursor_next(&progress->cursor, choice, &delta);) {
        const struct block_kind *kind = &block_kinds[delta.segment->kind];
        if (delta.is_first)
            open_block(out, choice, delta.index);
        write_delta(out, delta.index, kind->delta_type, kind->text_key, delta.text);
    }
}

static void write_end(struct generation_call *call, struct buffer *out)
{
    const struct generated_choice *choice = call_output(call)->choices;
    if (choice->segment_count > 0)
        close_block(out, choice, choice->segment_count - 1);

    struct json_writer json = event_begin(out, "message_delta");
    json_begin_object(&json, "delta");
    write_stop(&json, choice);
    json_end_object(&json);
    write_usage(&json, call_output(call));
    event_end(&json);

    json = event_begin(out, "message_stop");
    event_end(&json);
}

static void write_failure(struct generation_call *call, const struct refusal *refusal,
                          struct buffer *out)
{
    (void)call;
    struct json_writer json = event_begin(out, "error");
    write_error_member(&json, refusal);
    event_end(&json);
}

void serve_anthropic_messages(const struct api_call *call)
{
    static const struct generation_route route = {
        .fields = anthropic_fields,
        .prompt_key = "messages",
        .prepare = anthropic_prepare,
        .write_error = anthropic_write_error,
        .write_whole = write_whole,
        .write_news = write_news,
        .write_end = write_end,
        .write_failure = write_failure,
    };
    generation_serve(call, &route);
}

void serve_anthropic_count(const struct api_call *call)
{
    static const struct generation_route route = {
        .fields = anthropic_fields,
        .prompt_key = "messages",
        .only_counts = true,
        .prepare = anthropic_prepare,
        .write_error = anthropic_write_error,
        .write_whole = write_count,
    };
    generation_serve(call, &route);
}
