/* responses_request.c: reads a request for a response. Its input is a list of items, of which the
 * assistant's reasoning, text and calls, one after another, make up one message. */
#include "server/api/generation/responses.h"

static enum status read_message(struct field_reader *reader, const struct json_tree *item,
                                void *place)
{
    struct conversation_builder *chat = place;
    const char *role = "";
    TRY(field_read_required(reader, item, "role", openai_read_role, &role));

    /* Many templates take only one system message, and `instructions` may have begun it. */
    bool may_resume = strcmp(role, "assistant") == 0 || strcmp(role, "system") == 0;
    TRY(may_resume ? conversation_resume_message(reader, chat, role)
                   : conversation_begin_message(reader, chat, role));
    return field_read_required(reader, item, "content", conversation_read_parts,
                               &chat->message.content);
}

static enum status read_reasoning(struct field_reader *reader, const struct json_tree *item,
                                  void *place)
{
    struct conversation_builder *chat = place;
    if (!json_tree_member(item, "content"))
        return ST_OK;

    TRY(conversation_resume_message(reader, chat, "assistant"));
    return field_read_required(reader, item, "content", conversation_read_parts,
                               &chat->message.reasoning);
}

static enum status read_call(struct field_reader *reader, const struct json_tree *item, void *chat)
{
    struct past_call past = {0};
    TRY(field_read_required(reader, item, "call_id", field_read_text, &past.id));
    TRY(field_read_required(reader, item, "name", field_read_text, &past.name));
    TRY(field_read_required(reader, item, "arguments", conversation_read_arguments,
                            &past.arguments));
    TRY(conversation_resume_message(reader, chat, "assistant"));
    return conversation_add_call(reader, chat, &past);
}

static enum status read_result(struct field_reader *reader, const struct json_tree *item,
                               void *place)
{
    struct conversation_builder *chat = place;
    TRY(conversation_begin_message(reader, chat, "tool"));
    TRY(field_read_required(reader, item, "call_id", field_read_text, &chat->message.call_id));
    return field_read_required(reader, item, "output", conversation_read_parts,
                               &chat->message.content);
}

static enum status read_item(struct field_reader *reader, const struct json_tree *item, void *chat)
{
    static const char *const types[] = {"message", "reasoning", "function_call",
                                        "function_call_output", NULL};
    static field_fn *const readers[] = {read_message, read_reasoning, read_call, read_result};
    struct word_choice type = {.words = types};
    TRY(field_read_optional(reader, item, "type", field_read_word, &type));
    return readers[type.index](reader, item, chat);
}

static enum status read_input(struct field_reader *reader, const struct json_tree *value,
                              void *place)
{
    struct conversation_builder *chat = place;
    if (value->kind != JSON_KIND_STRING)
        return conversation_read_messages(reader, value, read_item, chat);

    TRY(conversation_begin_message(reader, chat, "user"));
    TRY(conversation_read_parts(reader, value, &chat->message.content));
    return conversation_end_messages(reader, chat);
}

static enum status read_tool(struct field_reader *reader, const struct json_tree *tool, void *chat)
{
    int type;
    TRY(field_read_type(reader, tool, openai_tool_types, &type));
    return conversation_add_flat_tool(reader, chat, tool, "parameters");
}

static enum status read_tools(struct field_reader *reader, const struct json_tree *value,
                              void *chat)
{
    return field_read_each(reader, value, read_tool, chat);
}

static enum status read_text_options(struct field_reader *reader, const struct json_tree *value,
                                     void *request)
{
    static const struct request_field fields[] = {
        {"format", .read = openai_read_format},
        REFUSED_FIELD("verbosity", "medium"),
        {0},
    };
    return field_read_table(reader, value, fields, request);
}

static enum status read_reasoning_options(struct field_reader *reader,
                                          const struct json_tree *value, void *chat)
{
    return field_read_optional(reader, value, "effort", conversation_read_effort, chat);
}

/* The other things that can be included are parts of items that never come. */
static enum status read_included(struct field_reader *reader, const struct json_tree *value,
                                 void *place)
{
    struct text name;
    TRY(field_read_text(reader, value, &name));
    *(bool *)place |= text_equals(name, "message.output_text.logprobs");
    return ST_OK;
}

static enum status read_include(struct field_reader *reader, const struct json_tree *value,
                                void *wants_logprobs)
{
    return field_read_each(reader, value, read_included, wants_logprobs);
}

static enum status read_top_logprobs(struct field_reader *reader, const struct json_tree *value,
                                     void *place)
{
    struct generation_request *request = place;
    TRY(field_read_count(reader, value, &request->top_logprobs));
    request->wants_logprobs |= request->top_logprobs > 0;
    return ST_OK;
}

static enum status refuse_state(struct field_reader *reader, const struct json_tree *value,
                                void *place)
{
    (void)value;
    (void)place;
    return fail(reader->err, ST_UNSUPPORTED,
                "this field is not supported, since no response is stored; send the whole "
                "conversation in \"input\"");
}

const struct request_field responses_fields[] = {
    OPENAI_FIELDS,
    {"previous_response_id", .read = refuse_state},
    {"conversation", .read = refuse_state},
    {"instructions", conversation_read_system, IN_CALL(chat)},
    {"input", read_input, IN_CALL(chat), .is_required = true},
    {"max_output_tokens", field_read_count, IN_CALL(request.max_tokens)},
    {"include", read_include, IN_CALL(request.wants_logprobs)},
    {"top_logprobs", read_top_logprobs, IN_CALL(request)},
    {"tools", read_tools, IN_CALL(chat)},
    {"tool_choice", openai_read_tool_choice, IN_CALL(request)},
    {"parallel_tool_calls", field_read_opposite, IN_CALL(request.allows_one_call)},
    {"text", read_text_options, IN_CALL(request)},
    {"chat_template_kwargs", conversation_read_variables, IN_CALL(chat)},
    {"reasoning", read_reasoning_options, IN_CALL(chat)},

    /* It limits only hosted tools. */
    HARMLESS_FIELD("max_tool_calls"),

    REFUSED_FIELD("n", "1"),
    {0},
};
