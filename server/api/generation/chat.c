/* chat.c: OpenAI's chat completions. */
#include "server/api/generation/logprobs.h"
#include "server/api/generation/openai.h"
#include "server/api/generation/routes.h"

/* The request */

static enum status read_called_function(struct field_reader *reader, const struct json_tree *value,
                                        void *place)
{
    struct past_call *past = place;
    TRY(field_read_required(reader, value, "name", field_read_text, &past->name));
    return field_read_required(reader, value, "arguments", conversation_read_arguments,
                               &past->arguments);
}

static enum status read_call(struct field_reader *reader, const struct json_tree *value, void *chat)
{
    struct past_call past = {0};
    TRY(field_read_optional(reader, value, "id", field_read_text, &past.id));
    TRY(field_read_required(reader, value, "function", read_called_function, &past));
    return conversation_add_call(reader, chat, &past);
}

static enum status read_calls(struct field_reader *reader, const struct json_tree *value,
                              void *chat)
{
    return field_read_each(reader, value, read_call, chat);
}

static enum status read_assistant(struct field_reader *reader, const struct json_tree *value,
                                  struct conversation_builder *chat)
{
    struct open_message *message = &chat->message;
    const char *key =
        json_tree_member(value, "reasoning_content") ? "reasoning_content" : "reasoning";
    TRY(field_read_optional(reader, value, key, conversation_read_parts, &message->reasoning));
    TRY(field_read_optional(reader, value, "content", conversation_read_parts, &message->content));
    TRY(field_read_optional(reader, value, "tool_calls", read_calls, chat));
    TRY(field_read_optional(reader, value, "function_call", field_refuse, NULL));
    return field_read_optional(reader, value, "audio", field_refuse, NULL);
}

static enum status read_message(struct field_reader *reader, const struct json_tree *value,
                                void *place)
{
    struct conversation_builder *chat = place;
    struct open_message *message = &chat->message;
    const char *role = "";
    TRY(field_read_required(reader, value, "role", openai_read_role, &role));
    TRY(conversation_begin_message(reader, chat, role));
    TRY(field_read_optional(reader, value, "name", field_read_text, &message->name));
    if (strcmp(role, "assistant") == 0)
        return read_assistant(reader, value, chat);

    TRY(field_read_optional(reader, value, "tool_call_id", field_read_text, &message->call_id));
    return field_read_required(reader, value, "content", conversation_read_parts,
                               &message->content);
}

static enum status read_messages(struct field_reader *reader, const struct json_tree *value,
                                 void *chat)
{
    return conversation_read_messages(reader, value, read_message, chat);
}

static enum status check_function(struct field_reader *reader, const struct json_tree *value,
                                  void *place)
{
    (void)place;
    struct text name;
    const struct json_tree *schema;
    TRY(field_read_required(reader, value, "name", field_read_text, &name));
    return field_read_optional(reader, value, "parameters", field_keep_object, &schema);
}

static enum status check_tool(struct field_reader *reader, const struct json_tree *value,
                              void *place)
{
    int type;
    TRY(field_read_type(reader, value, openai_tool_types, &type));
    return field_read_required(reader, value, "function", check_function, place);
}

/* They are in the templates' form already. */
static enum status read_tools(struct field_reader *reader, const struct json_tree *value,
                              void *place)
{
    TRY(field_read_each(reader, value, check_tool, NULL));
    *(struct json_tree *)place = *value;
    return ST_OK;
}

static const struct request_field fields[] = {
    OPENAI_FIELDS,
    {"messages", read_messages, IN_CALL(chat), .is_required = true},
    {"max_completion_tokens", field_read_count, IN_CALL(request.max_tokens)},
    {"logprobs", field_read_bool, IN_CALL(request.wants_logprobs)},
    {"top_logprobs", field_read_count, IN_CALL(request.top_logprobs)},
    {"tools", read_tools, IN_CALL(chat.tools)},
    {"tool_choice", openai_read_tool_choice, IN_CALL(request)},
    {"parallel_tool_calls", field_read_opposite, IN_CALL(request.allows_one_call)},
    {"response_format", openai_read_format, IN_CALL(request)},
    {"chat_template_kwargs", conversation_read_variables, IN_CALL(chat)},
    {"reasoning_effort", conversation_read_effort, IN_CALL(chat)},
    {"add_generation_prompt", field_read_opposite,
     IN_CALL(chat.conversation.omits_generation_prompt)},
    {"continue_final_message", field_read_bool, IN_CALL(chat.conversation.continues_final_message)},
    {0},
};

/* The reply */

static const struct completion_kind whole = {"chat.completion", "chatcmpl-"},
                                    chunk = {"chat.completion.chunk", "chatcmpl-"};

static void write_call(const struct generation_call *call, struct json_writer *json,
                       const struct reply_segment *segment, size_t index)
{
    json_begin_object(json, NULL);
    if (call->request.streams)
        json_write_unsigned(json, "index", index);
    json_write_string(json, "id", segment->call_id);
    json_write_string(json, "type", "function");
    json_begin_object(json, "function");
    json_write_string(json, "name", segment->tool_name);
    json_write_text(json, "arguments", segment->text);
    json_end_object(json);
    json_end_object(json);
}

/* Moves the cursor to the end. Returns whether it has passed any calls. */
static bool write_calls(const struct generation_call *call, struct json_writer *json,
                        const struct generated_choice *choice, struct choice_progress *progress)
{
    bool has_calls = false;
    for (struct segment_delta delta; output_cursor_next(&progress->cursor, choice, &delta);) {
        if (delta.segment->kind != SEGMENT_TOOL_CALL)
            continue;
        if (!has_calls)
            json_begin_array(json, "tool_calls");
        has_calls = true;
        write_call(call, json, delta.segment, progress->tool_calls++);
    }
    if (has_calls)
        json_end_array(json);
    return has_calls;
}

/* What is new in a choice: a whole `message`, or a chunk's `delta`. */
static void write_message(struct generation_call *call, struct json_writer *json, size_t index)
{
    const struct generated_choice *choice = &call_output(call)->choices[index];
    struct choice_progress *progress = &call->progress[index];
    struct output_cursor for_content = progress->cursor, for_reasoning = progress->cursor;
    struct text content = call_take_text(&for_content, choice, SEGMENT_CONTENT, json->buffer);
    struct text reasoning = call_take_text(&for_reasoning, choice, SEGMENT_REASONING, json->buffer);
    bool is_whole = !call->request.streams;

    json_begin_object(json, is_whole ? "message" : "delta");
    if (is_whole)
        json_write_string(json, "role", "assistant");
    if (reasoning.length > 0)
        json_write_text(json, "reasoning_content", reasoning);
    bool has_calls = write_calls(call, json, choice, progress);
    if (content.length > 0)
        json_write_text(json, "content", content);
    else if (is_whole)
        json_write_string(json, "content", has_calls ? NULL : "");
    json_end_object(json);

    if (!call->request.wants_logprobs) {
        json_write_null(json, "logprobs");
        return;
    }
    json_begin_object(json, "logprobs");
    logprobs_write_list(call, json, "content", choice, progress->tokens);
    json_end_object(json);
    progress->tokens = choice->token_count;
}

static void write_whole(struct generation_call *call, struct json_writer *json)
{
    openai_write_whole(call, json, whole, write_message);
}

/* The first chunk of a choice, or its last. */
static void write_fixed_chunk(const struct generation_call *call, struct buffer *out, size_t index,
                              const char *delta, enum finish_reason finish)
{
    struct json_writer json = openai_begin_chunk(call, out, chunk, index);
    json_write_verbatim(&json, "delta", delta);
    json_write_null(&json, "logprobs");
    openai_end_chunk(call, &json, finish);
}

static void write_choice_news(struct generation_call *call, struct buffer *out, size_t index)
{
    const struct generated_choice *choice = &call_output(call)->choices[index];
    struct choice_progress *progress = &call->progress[index];
    if (!progress->has_begun)
        write_fixed_chunk(call, out, index, "{\"role\":\"assistant\",\"content\":\"\"}",
                          FINISH_NOT_YET);
    progress->has_begun = true;

    struct output_cursor ahead = progress->cursor;
    if (output_cursor_next(&ahead, choice, &(struct segment_delta){0}) ||
        progress->tokens < logprobs_listed_count(call, choice)) {
        struct json_writer json = openai_begin_chunk(call, out, chunk, index);
        write_message(call, &json, index);
        openai_end_chunk(call, &json, FINISH_NOT_YET);
    }

    progress->has_ended = choice->finish != FINISH_NOT_YET;
    if (progress->has_ended)
        write_fixed_chunk(call, out, index, "{}", choice->finish);
}

static void write_news(struct generation_call *call, struct buffer *out)
{
    openai_write_news(call, out, write_choice_news);
}

static void write_end(struct generation_call *call, struct buffer *out)
{
    openai_write_end(call, out, chunk);
}

void serve_openai_chat(const struct api_call *call)
{
    static const struct generation_route route = {
        .fields = fields,
        .prompt_key = "messages",
        .write_error = openai_write_error,
        .write_whole = write_whole,
        .write_news = write_news,
        .write_end = write_end,
        .write_failure = openai_write_failure,
    };
    generation_serve(call, &route);
}
