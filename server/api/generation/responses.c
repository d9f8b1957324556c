/* responses.c: words a response. Each segment of the reply is an item of its output. */
#include "server/api/generation/responses.h"

#include <stdio.h>

#include "server/api/generation/logprobs.h"
#include "server/api/generation/routes.h"

static const struct item_kind {
    const char *type, *id_prefix;
    const char *part_type; /* NULL if it has no parts */
    const char *delta_event, *done_event;
    const char *text_key;
} item_kinds[] = {
    [SEGMENT_CONTENT] = {"message", "msg", "output_text", "response.output_text.delta",
                         "response.output_text.done", "text"},
    [SEGMENT_REASONING] = {"reasoning", "rs", "reasoning_text", "response.reasoning_text.delta",
                           "response.reasoning_text.done", "text"},
    [SEGMENT_TOOL_CALL] = {"function_call", "fc", NULL, "response.function_call_arguments.delta",
                           "response.function_call_arguments.done", "arguments"},
};

/* The fields of the request that a response repeats, and what they are if it has none. */
static const struct {
    const char *key, *absent;
} repeated_fields[] = {
    {"instructions", "null"},
    {"max_output_tokens", "null"},
    {"metadata", "{}"},
    {"parallel_tool_calls", "true"},
    {"reasoning", "null"},
    {"temperature", "null"},
    {"text", "{\"format\":{\"type\":\"text\"}}"},
    {"tool_choice", "\"auto\""},
    {"tools", "[]"},
    {"top_p", "null"},
    {"truncation", "\"disabled\""},
};

static const struct generated_choice *choice_of(const struct generation_call *call)
{
    return call_output(call)->choices;
}

static const struct item_kind *kind_of(const struct generation_call *call, size_t index)
{
    return &item_kinds[choice_of(call)->segments[index].kind];
}

/* Items. One that has only just been added has no text yet. */

static void write_item_id(const struct generation_call *call, struct json_writer *json,
                          const char *key, size_t index)
{
    char id[64];
    snprintf(id, sizeof id, "%s_%s_%zu", kind_of(call, index)->id_prefix, call->id, index);
    json_write_string(json, key, id);
}

/* The tokens that follow the reasoning all go with the first message. */
static void write_logprobs(const struct generation_call *call, struct json_writer *json,
                           size_t index, size_t first_token)
{
    const struct generated_choice *choice = choice_of(call);
    if (choice->segments[index].kind != SEGMENT_CONTENT)
        return;

    size_t first_message = 0;
    while (choice->segments[first_message].kind != SEGMENT_CONTENT)
        first_message++;
    first_token = MAX(first_token, call_output(call)->reasoning_tokens);
    logprobs_write_list(call, json, "logprobs", choice,
                        index == first_message ? first_token : SIZE_MAX);
}

static void write_part(const struct generation_call *call, struct json_writer *json,
                       const char *key, size_t index, bool is_done)
{
    const struct reply_segment *segment = &choice_of(call)->segments[index];
    json_begin_object(json, key);
    json_write_string(json, "type", kind_of(call, index)->part_type);
    json_write_text(json, "text", is_done ? segment->text : text_of(""));
    if (segment->kind == SEGMENT_CONTENT)
        json_write_verbatim(json, "annotations", "[]");
    write_logprobs(call, json, index, is_done ? 0 : SIZE_MAX);
    json_end_object(json);
}

static const char *item_status(const struct generated_choice *choice, size_t index, bool is_done)
{
    bool is_cut = choice->finish == FINISH_LENGTH && index + 1 == choice->segment_count &&
                  choice->segments[index].kind != SEGMENT_TOOL_CALL;
    return !is_done ? "in_progress" : is_cut ? "incomplete" : "completed";
}

static void write_item(const struct generation_call *call, struct json_writer *json,
                       const char *key, size_t index, bool is_done)
{
    const struct reply_segment *segment = &choice_of(call)->segments[index];
    json_begin_object(json, key);
    write_item_id(call, json, "id", index);
    json_write_string(json, "type", kind_of(call, index)->type);
    json_write_string(json, "status", item_status(choice_of(call), index, is_done));

    if (segment->kind == SEGMENT_TOOL_CALL) {
        json_write_string(json, "call_id", segment->call_id);
        json_write_string(json, "name", segment->tool_name);
        json_write_text(json, "arguments", is_done ? segment->text : text_of(""));
    } else {
        if (segment->kind == SEGMENT_CONTENT)
            json_write_string(json, "role", "assistant");
        else
            json_write_verbatim(json, "summary", "[]");
        json_begin_array(json, "content");
        if (is_done)
            write_part(call, json, NULL, index, true);
        json_end_array(json);
    }
    json_end_object(json);
}

/* The response */

/* Leaves the object open. With no `body`, it repeats nothing, and so is small. */
static void begin_response(const struct generation_call *call, struct json_writer *json,
                           const char *key, const char *status, const struct json_tree *body)
{
    json_begin_object(json, key);
    call_write_id(call, json, "id", "resp_");
    json_write_string(json, "object", "response");
    json_write_signed(json, "created_at", call->created_s);
    json_write_string(json, "model", call->inference.served->name);
    json_write_string(json, "status", status);
    json_write_bool(json, "store", false);

    for (size_t i = 0; i < COUNT_OF(repeated_fields); i++) {
        const struct json_tree *value = json_tree_member(body, repeated_fields[i].key);
        if (value)
            json_write_tree(json, repeated_fields[i].key, value);
        else
            json_write_verbatim(json, repeated_fields[i].key, repeated_fields[i].absent);
    }
}

static void write_usage(const struct generation *output, struct json_writer *json)
{
    json_begin_object(json, "usage");
    json_write_unsigned(json, "input_tokens", output->prompt_tokens);
    json_write_unsigned(json, "output_tokens", output->output_tokens);
    json_write_unsigned(json, "total_tokens", output->prompt_tokens + output->output_tokens);

    /* That counts tokens which cost extra, and none does. */
    json_begin_object(json, "input_tokens_details");
    json_write_unsigned(json, "cached_tokens", output->cached_tokens);
    json_write_unsigned(json, "cache_write_tokens", 0);
    json_end_object(json);

    json_begin_object(json, "output_tokens_details");
    json_write_unsigned(json, "reasoning_tokens", output->reasoning_tokens);
    json_end_object(json);
    json_end_object(json);
}

static void write_response(const struct generation_call *call, struct json_writer *json,
                           const char *key)
{
    bool is_cut = choice_of(call)->finish == FINISH_LENGTH;
    begin_response(call, json, key, is_cut ? "incomplete" : "completed", &call->body);
    json_write_null(json, "error");
    json_write_verbatim(json, "incomplete_details",
                        is_cut ? "{\"reason\":\"max_output_tokens\"}" : "null");

    json_begin_array(json, "output");
    for (size_t i = 0; i < choice_of(call)->segment_count; i++)
        write_item(call, json, NULL, i, true);
    json_end_array(json);

    write_usage(call_output(call), json);
    json_end_object(json);
}

static void write_whole(struct generation_call *call, struct json_writer *json)
{
    write_response(call, json, NULL);
}

/* Events */

static struct json_writer begin_event(struct generation_call *call, struct buffer *out,
                                      const char *type)
{
    struct json_writer json = event_begin(out, type);
    json_write_unsigned(&json, "sequence_number", call->event_count++);
    return json;
}

/* One about what is inside an item. */
static struct json_writer begin_inner_event(struct generation_call *call, struct buffer *out,
                                            const char *type, size_t index)
{
    struct json_writer json = begin_event(call, out, type);
    write_item_id(call, &json, "item_id", index);
    json_write_unsigned(&json, "output_index", index);
    if (kind_of(call, index)->part_type)
        json_write_unsigned(&json, "content_index", 0);
    return json;
}

static void write_start_event(struct generation_call *call, struct buffer *out, const char *type)
{
    struct json_writer json = begin_event(call, out, type);
    begin_response(call, &json, "response", "in_progress", &call->body);
    json_write_verbatim(&json, "output", "[]");
    json_end_object(&json);
    event_end(&json);
}

static void write_item_event(struct generation_call *call, struct buffer *out, size_t index,
                             bool is_done)
{
    struct json_writer json = begin_event(
        call, out, is_done ? "response.output_item.done" : "response.output_item.added");
    json_write_unsigned(&json, "output_index", index);
    write_item(call, &json, "item", index, is_done);
    event_end(&json);
}

static void write_part_event(struct generation_call *call, struct buffer *out, size_t index,
                             bool is_done)
{
    if (!kind_of(call, index)->part_type)
        return;

    struct json_writer json = begin_inner_event(
        call, out, is_done ? "response.content_part.done" : "response.content_part.added", index);
    write_part(call, &json, "part", index, is_done);
    event_end(&json);
}

static void close_item(struct generation_call *call, struct buffer *out, size_t index)
{
    const struct reply_segment *segment = &choice_of(call)->segments[index];
    const struct item_kind *kind = kind_of(call, index);
    struct json_writer json = begin_inner_event(call, out, kind->done_event, index);
    if (segment->kind == SEGMENT_TOOL_CALL)
        json_write_string(&json, "name", segment->tool_name);
    json_write_text(&json, kind->text_key, segment->text);
    write_logprobs(call, &json, index, 0);
    event_end(&json);

    write_part_event(call, out, index, true);
    write_item_event(call, out, index, true);
}

static void write_delta(struct generation_call *call, struct buffer *out,
                        const struct segment_delta *delta)
{
    size_t index = delta->index;
    if (delta->is_first && index > 0)
        close_item(call, out, index - 1);
    if (delta->is_first) {
        write_item_event(call, out, index, false);
        write_part_event(call, out, index, false);
    }

    struct json_writer json =
        begin_inner_event(call, out, kind_of(call, index)->delta_event, index);
    json_write_text(&json, "delta", delta->text);
    write_logprobs(call, &json, index, call->progress->tokens);
    event_end(&json);
    if (delta->segment->kind == SEGMENT_CONTENT)
        call->progress->tokens = choice_of(call)->token_count;
}

static void write_news(struct generation_call *call, struct buffer *out)
{
    if (call->event_count == 0) {
        write_start_event(call, out, "response.created");
        write_start_event(call, out, "response.in_progress");
    }

    struct output_cursor *cursor = &call->progress->cursor;
    for (struct segment_delta delta; output_cursor_next(cursor, choice_of(call), &delta);)
        write_delta(call, out, &delta);
}

static void write_end(struct generation_call *call, struct buffer *out)
{
    const struct generated_choice *choice = choice_of(call);
    if (choice->segment_count > 0)
        close_item(call, out, choice->segment_count - 1);

    struct json_writer json = begin_event(
        call, out, choice->finish == FINISH_LENGTH ? "response.incomplete" : "response.completed");
    write_response(call, &json, "response");
    event_end(&json);
}

static void write_failure(struct generation_call *call, const struct refusal *refusal,
                          struct buffer *out)
{
    struct json_writer json = begin_event(call, out, "response.failed");
    begin_response(call, &json, "response", "failed", NULL);
    json_write_verbatim(&json, "output", "[]");

    bool is_busy = refusal->status == CODE_UNAVAILABLE;
    json_begin_object(&json, "error");
    json_write_string(&json, "code", is_busy ? "rate_limit_exceeded" : "server_error");
    json_write_string(&json, "message", refusal->message);
    json_end_object(&json);

    json_end_object(&json);
    event_end(&json);
}

void serve_openai_responses(const struct api_call *call)
{
    static const struct generation_route route = {
        .fields = responses_fields,
        .prompt_key = "input",
        .write_error = openai_write_error,
        .write_whole = write_whole,
        .write_news = write_news,
        .write_end = write_end,
        .write_failure = write_failure,
    };
    generation_serve(call, &route);
}
