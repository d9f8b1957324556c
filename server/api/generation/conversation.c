#include "server/api/generation/conversation.h"

#include "base/macros.h"

static const struct json_tree empty_object = {.kind = JSON_KIND_OBJECT};

static enum status add(struct field_reader *reader, struct json_tree *parent, const char *key,
                       struct json_tree child)
{
    parent->kind = key ? JSON_KIND_OBJECT : JSON_KIND_ARRAY;
    return json_tree_add(reader->arena, parent, key, child)
               ? ST_OK
               : arena_fail(reader->arena, reader->err);
}

/* Adds nothing if `bytes` is NULL. */
static enum status add_text(struct field_reader *reader, struct json_tree *object, const char *key,
                            struct text text)
{
    return text.bytes ? add(reader, object, key, json_tree_string(text)) : ST_OK;
}

/* Messages */

static enum status add_joined(struct field_reader *reader, struct json_tree *object,
                              const char *key, const struct json_tree *parts)
{
    if (parts->count < 2)
        return add_text(reader, object, key, parts->count ? parts->children->text : text_of(""));

    size_t size_bytes = 0;
    for (size_t i = 0; i < parts->count; i++)
        size_bytes += parts->children[i].text.length + 1;
    char *joined = arena_alloc(reader->arena, size_bytes), *end = joined;
    if (!joined)
        return arena_fail(reader->arena, reader->err);

    for (size_t i = 0; i < parts->count; i++) {
        end = mempcpy(end, parts->children[i].text.bytes, parts->children[i].text.length);
        *end++ = '\n';
    }
    return add_text(reader, object, key, (struct text){joined, size_bytes - 1});
}

/* A message with no content gets an empty one, since many templates fail on None. */
static enum status close_message(struct field_reader *reader, struct conversation_builder *chat)
{
    const struct open_message *open = &chat->message;
    if (!open->role)
        return ST_OK;

    struct json_tree message = {0};
    TRY(add_text(reader, &message, "role", text_of(open->role)));
    TRY(add_joined(reader, &message, "content", &open->content));
    TRY(add_text(reader, &message, "name", open->name));
    TRY(add_text(reader, &message, "tool_call_id", open->call_id));
    if (open->reasoning.count > 0)
        TRY(add_joined(reader, &message, "reasoning_content", &open->reasoning));
    if (open->calls.count > 0)
        TRY(add(reader, &message, "tool_calls", open->calls));

    chat->message = (struct open_message){0};
    return add(reader, &chat->messages, NULL, message);
}

enum status conversation_begin_message(struct field_reader *reader,
                                       struct conversation_builder *chat, const char *role)
{
    TRY(close_message(reader, chat));
    chat->message.role = role;
    return ST_OK;
}

enum status conversation_resume_message(struct field_reader *reader,
                                        struct conversation_builder *chat, const char *role)
{
    bool is_open = chat->message.role && strcmp(chat->message.role, role) == 0;
    return is_open ? ST_OK : conversation_begin_message(reader, chat, role);
}

enum status conversation_end_messages(struct field_reader *reader,
                                      struct conversation_builder *chat)
{
    TRY(close_message(reader, chat));
    if (chat->messages.count == 0)
        return fail(reader->err, ST_INVALID, "expected at least one message, found none");
    return ST_OK;
}

enum status conversation_read_messages(struct field_reader *reader, const struct json_tree *list,
                                       field_fn *read, struct conversation_builder *chat)
{
    TRY(field_read_each(reader, list, read, chat));
    return conversation_end_messages(reader, chat);
}

static enum status read_string_part(struct field_reader *reader, const struct json_tree *value,
                                    void *parts)
{
    if (value->kind != JSON_KIND_STRING)
        return field_expected(reader, value, "a string");
    return add(reader, parts, NULL, *value);
}

static enum status read_part(struct field_reader *reader, const struct json_tree *part, void *parts)
{
    static const char *const text_types[] = {"text", "input_text", "output_text", "reasoning_text"};
    const char *type = "";
    TRY(field_read_required(reader, part, "type", field_read_string, &type));

    if (strcmp(type, "refusal") == 0)
        return field_read_required(reader, part, "refusal", read_string_part, parts);
    for (size_t i = 0; i < COUNT_OF(text_types); i++)
        if (strcmp(type, text_types[i]) == 0)
            return field_read_required(reader, part, "text", read_string_part, parts);
    return fail(reader->err, ST_UNSUPPORTED, "only text is supported, not '%.40s'", type);
}

enum status conversation_read_parts(struct field_reader *reader, const struct json_tree *value,
                                    void *place)
{
    if (value->kind == JSON_KIND_STRING)
        return add(reader, place, NULL, *value);
    if (value->kind != JSON_KIND_ARRAY)
        return field_expected(reader, value, "a string or an array");
    return field_read_each(reader, value, read_part, place);
}

/* An empty one would only take the place of the template's own. */
enum status conversation_read_system(struct field_reader *reader, const struct json_tree *value,
                                     void *place)
{
    struct conversation_builder *chat = place;
    if (json_tree_is(value, "") || (value->kind == JSON_KIND_ARRAY && value->count == 0))
        return ST_OK;

    TRY(conversation_resume_message(reader, chat, "system"));
    return conversation_read_parts(reader, value, &chat->message.content);
}

/* Tools */

enum status conversation_read_arguments(struct field_reader *reader, const struct json_tree *value,
                                        void *place)
{
    struct json_tree *arguments = place;
    if (value->kind == JSON_KIND_STRING && value->text.length > 0)
        return field_parse_object(reader, value->text, arguments);
    if (value->kind != JSON_KIND_STRING && value->kind != JSON_KIND_OBJECT)
        return field_expected(reader, value, "an object, or a string that holds one");

    *arguments = value->kind == JSON_KIND_OBJECT ? *value : empty_object;
    return ST_OK;
}

/* Completes a tool or a call, as OpenAI's chat API has them, and adds it to its list. */
static enum status add_function(struct field_reader *reader, struct json_tree *list,
                                struct json_tree entry, struct json_tree function)
{
    TRY(add_text(reader, &entry, "type", text_of("function")));
    TRY(add(reader, &entry, "function", function));
    return add(reader, list, NULL, entry);
}

enum status conversation_add_call(struct field_reader *reader, struct conversation_builder *chat,
                                  const struct past_call *call)
{
    struct json_tree entry = {0}, function = {0};
    TRY(add_text(reader, &entry, "id", call->id));
    TRY(add_text(reader, &function, "name", call->name));
    TRY(add(reader, &function, "arguments", call->arguments));
    return add_function(reader, &chat->message.calls, entry, function);
}

enum status conversation_add_flat_tool(struct field_reader *reader,
                                       struct conversation_builder *chat,
                                       const struct json_tree *tool, const char *schema_key)
{
    struct text name = {0}, description = {0};
    const struct json_tree *schema = NULL;
    bool is_strict = false;
    TRY(field_read_required(reader, tool, "name", field_read_text, &name));
    TRY(field_read_optional(reader, tool, "description", field_read_text, &description));
    TRY(field_read_optional(reader, tool, schema_key, field_keep_object, &schema));
    TRY(field_read_optional(reader, tool, "strict", field_read_bool, &is_strict));

    struct json_tree function = {0};
    TRY(add_text(reader, &function, "name", name));
    TRY(add_text(reader, &function, "description", description));
    if (schema)
        TRY(add(reader, &function, "parameters", *schema));
    if (is_strict)
        TRY(add(reader, &function, "strict", *json_tree_member(tool, "strict")));
    return add_function(reader, &chat->tools, empty_object, function);
}

/* The template's variables */

static enum status set_variable(struct field_reader *reader, struct conversation_builder *chat,
                                const char *name, struct json_tree value)
{
    return json_tree_member(&chat->variables, name) ? ST_OK
                                                    : add(reader, &chat->variables, name, value);
}

enum status conversation_read_variables(struct field_reader *reader, const struct json_tree *value,
                                        void *place)
{
    struct conversation_builder *chat = place;
    if (value->kind != JSON_KIND_OBJECT)
        return field_expected(reader, value, "an object");

    for (size_t i = 0; i < value->count; i++)
        TRY(add(reader, &chat->variables, value->children[i].key, value->children[i]));
    return ST_OK;
}

enum status conversation_set_thinking(struct field_reader *reader,
                                      struct conversation_builder *chat, bool is_on)
{
    struct json_tree value = {.kind = JSON_KIND_BOOL, .is_true = is_on};
    return set_variable(reader, chat, "enable_thinking", value);
}

enum status conversation_read_effort(struct field_reader *reader, const struct json_tree *value,
                                     void *place)
{
    static const char *const efforts[] = {"none", "minimal", "low", "medium",
                                          "high", "xhigh",   "max", NULL};
    TRY(field_read_word(reader, value, &(struct word_choice){.words = efforts}));
    TRY(set_variable(reader, place, "reasoning_effort", *value));
    return conversation_set_thinking(reader, place, !json_tree_is(value, "none"));
}

const struct conversation *conversation_finish(struct conversation_builder *chat)
{
    struct conversation *conversation = &chat->conversation;
    conversation->messages = &chat->messages;
    conversation->tools = chat->tools.count > 0 ? &chat->tools : NULL;
    conversation->variables = chat->variables.count > 0 ? &chat->variables : NULL;
    conversation->omits_generation_prompt |= conversation->continues_final_message;
    return conversation;
}
