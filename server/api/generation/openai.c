#include "server/api/generation/openai.h"

const char *const openai_tool_types[] = {"function", NULL};

enum status openai_read_stream_options(struct field_reader *reader, const struct json_tree *value,
                                       void *place)
{
    return field_read_optional(reader, value, "include_usage", field_read_bool, place);
}

enum status openai_read_role(struct field_reader *reader, const struct json_tree *value,
                             void *place)
{
    static const char *const roles[] = {"system", "developer", "user", "assistant", "tool", NULL};
    struct word_choice role = {.words = roles};
    TRY(field_read_word(reader, value, &role));
    *(const char **)place = json_tree_is(value, "developer") ? "system" : roles[role.index];
    return ST_OK;
}

static enum status read_name(struct field_reader *reader, const struct json_tree *value,
                             void *place)
{
    return field_read_required(reader, value, "name", field_read_string, place);
}

enum status openai_read_tool_choice(struct field_reader *reader, const struct json_tree *value,
                                    void *place)
{
    static const char *const modes[] = {
        [TOOL_CHOICE_AUTO] = "auto",
        [TOOL_CHOICE_NONE] = "none",
        [TOOL_CHOICE_REQUIRED] = "required",
        NULL,
    };
    struct generation_request *request = place;
    if (value->kind != JSON_KIND_OBJECT) {
        struct word_choice mode = {.words = modes};
        TRY(field_read_word(reader, value, &mode));
        request->tool_choice = (enum tool_choice)mode.index;
        return ST_OK;
    }

    int type;
    TRY(field_read_type(reader, value, openai_tool_types, &type));
    request->tool_choice = TOOL_CHOICE_REQUIRED;
    if (json_tree_member(value, "function"))
        return field_read_required(reader, value, "function", read_name, &request->tool_name);
    return read_name(reader, value, &request->tool_name);
}

static enum status read_schema(struct field_reader *reader, const struct json_tree *value,
                               void *place)
{
    return field_read_required(reader, value, "schema", field_keep_object, place);
}

enum status openai_read_format(struct field_reader *reader, const struct json_tree *value,
                               void *place)
{
    enum {
        FORMAT_TEXT,
        FORMAT_OBJECT,
        FORMAT_SCHEMA,
    };
    static const char *const types[] = {"text", "json_object", "json_schema", NULL};
    struct generation_request *request = place;
    int type;
    TRY(field_read_type(reader, value, types, &type));
    if (type == FORMAT_TEXT)
        return ST_OK;
    if (type == FORMAT_SCHEMA && json_tree_member(value, "json_schema"))
        return field_read_required(reader, value, "json_schema", read_schema, &request->schema);

    /* llama.cpp's clients give "json_object" a schema. */
    if (type == FORMAT_SCHEMA || json_tree_member(value, "schema"))
        return read_schema(reader, value, &request->schema);

    struct json_tree *any_object = ARENA_NEW(reader->arena, struct json_tree, 1);
    if (!any_object)
        return arena_fail(reader->arena, reader->err);
    request->schema = any_object;
    return field_parse_object(reader, text_of("{\"type\":\"object\"}"), any_object);
}

/* Chat and completions */

static void write_head(const struct generation_call *call, struct json_writer *json,
                       struct completion_kind kind)
{
    const struct served_model *served = call->inference.served;
    call_write_id(call, json, "id", kind.id_prefix);
    json_write_string(json, "object", kind.object);
    json_write_signed(json, "created", call->created_s);
    json_write_string(json, "model", served->name);
    json_write_string(json, "system_fingerprint", served->model->fingerprint);
}

static void write_finish_reason(struct json_writer *json, enum finish_reason finish)
{
    static const char *const reasons[] = {
        [FINISH_NOT_YET] = NULL,
        [FINISH_END_TOKEN] = "stop",
        [FINISH_STOP_STRING] = "stop",
        [FINISH_LENGTH] = "length",
        [FINISH_TOOL_CALLS] = "tool_calls",
    };
    json_write_string(json, "finish_reason", reasons[finish]);
}

static void write_usage(const struct generation_call *call, struct json_writer *json)
{
    const struct generation *output = call_output(call);
    json_begin_object(json, "usage");
    json_write_unsigned(json, "prompt_tokens", output->prompt_tokens);
    json_write_unsigned(json, "completion_tokens", output->output_tokens);
    json_write_unsigned(json, "total_tokens", output->prompt_tokens + output->output_tokens);

    json_begin_object(json, "prompt_tokens_details");
    json_write_unsigned(json, "cached_tokens", output->cached_tokens);
    json_end_object(json);

    json_begin_object(json, "completion_tokens_details");
    json_write_unsigned(json, "reasoning_tokens", output->reasoning_tokens);
    json_end_object(json);
    json_end_object(json);
}

void openai_write_whole(struct generation_call *call, struct json_writer *json,
                        struct completion_kind kind, choice_writer *write_choice)
{
    const struct generation *output = call_output(call);
    json_begin_object(json, NULL);
    write_head(call, json, kind);

    json_begin_array(json, "choices");
    for (size_t i = 0; i < output->choice_count; i++) {
        json_begin_object(json, NULL);
        json_write_unsigned(json, "index", i);
        write_choice(call, json, i);
        write_finish_reason(json, output->choices[i].finish);
        json_end_object(json);
    }
    json_end_array(json);

    write_usage(call, json);
    json_end_object(json);
}

struct json_writer openai_begin_chunk(const struct generation_call *call, struct buffer *out,
                                      struct completion_kind kind, size_t index)
{
    struct json_writer json = event_begin(out, NULL);
    write_head(call, &json, kind);
    json_begin_array(&json, "choices");
    json_begin_object(&json, NULL);
    json_write_unsigned(&json, "index", index);
    return json;
}

void openai_end_chunk(const struct generation_call *call, struct json_writer *json,
                      enum finish_reason finish)
{
    write_finish_reason(json, finish);
    json_end_object(json);
    json_end_array(json);
    if (call->wants_usage)
        json_write_null(json, "usage");
    event_end(json);
}

void openai_write_news(struct generation_call *call, struct buffer *out,
                       chunks_writer *write_chunks)
{
    for (size_t i = 0; i < call_output(call)->choice_count; i++)
        if (!call->progress[i].has_ended)
            write_chunks(call, out, i);
}

void openai_write_end(const struct generation_call *call, struct buffer *out,
                      struct completion_kind kind)
{
    if (call->wants_usage) {
        struct json_writer json = event_begin(out, NULL);
        write_head(call, &json, kind);
        json_write_verbatim(&json, "choices", "[]");
        write_usage(call, &json);
        event_end(&json);
    }
    buffer_append_text(out, "data: [DONE]\n\n");
}

void openai_write_failure(struct generation_call *call, const struct refusal *refusal,
                          struct buffer *out)
{
    (void)call;
    buffer_append_text(out, "data: ");
    openai_write_error(out, refusal);
    buffer_append_text(out, "\n\n");
}
