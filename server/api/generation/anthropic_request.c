/* anthropic_request.c: reads a request of Anthropic's. A turn there is a list of blocks, and each
 * tool result among a user's blocks becomes a message of its own. */
#include "server/api/generation/anthropic.h"

/* Messages */

struct turn_reader {
    struct conversation_builder *chat;
    const char *role;
};

static enum status read_text(struct field_reader *reader, const struct json_tree *value,
                             void *place)
{
    const struct turn_reader *turn = place;
    TRY(conversation_resume_message(reader, turn->chat, turn->role));
    return conversation_read_parts(reader, value, &turn->chat->message.content);
}

static enum status read_text_block(struct field_reader *reader, const struct json_tree *block,
                                   void *turn)
{
    return field_read_required(reader, block, "text", read_text, turn);
}

/* A redacted one has no text. */
static enum status read_thinking_block(struct field_reader *reader, const struct json_tree *block,
                                       void *place)
{
    const struct turn_reader *turn = place;
    TRY(conversation_resume_message(reader, turn->chat, turn->role));
    return field_read_optional(reader, block, "thinking", conversation_read_parts,
                               &turn->chat->message.reasoning);
}

static enum status read_call_block(struct field_reader *reader, const struct json_tree *block,
                                   void *place)
{
    const struct turn_reader *turn = place;
    struct past_call past = {0};
    TRY(field_read_required(reader, block, "id", field_read_text, &past.id));
    TRY(field_read_required(reader, block, "name", field_read_text, &past.name));
    TRY(field_read_required(reader, block, "input", conversation_read_arguments, &past.arguments));
    TRY(conversation_resume_message(reader, turn->chat, turn->role));
    return conversation_add_call(reader, turn->chat, &past);
}

static enum status read_result_block(struct field_reader *reader, const struct json_tree *block,
                                     void *place)
{
    const struct turn_reader *turn = place;
    struct open_message *message = &turn->chat->message;
    TRY(conversation_begin_message(reader, turn->chat, "tool"));
    TRY(field_read_required(reader, block, "tool_use_id", field_read_text, &message->call_id));
    return field_read_optional(reader, block, "content", conversation_read_parts,
                               &message->content);
}

static enum status read_block(struct field_reader *reader, const struct json_tree *block,
                              void *place)
{
    static const struct block_readers {
        const char *types[5];
        field_fn *read[4];
    } of_user = {{"text", "tool_result"}, {read_text_block, read_result_block}},
      of_assistant = {{"text", "thinking", "redacted_thinking", "tool_use"},
                      {read_text_block, read_thinking_block, read_thinking_block, read_call_block}};

    struct turn_reader *turn = place;
    const struct block_readers *known =
        strcmp(turn->role, "assistant") == 0 ? &of_assistant : &of_user;
    int type;
    TRY(field_read_type(reader, block, known->types, &type));
    return known->read[type](reader, block, turn);
}

static enum status read_content(struct field_reader *reader, const struct json_tree *value,
                                void *turn)
{
    return value->kind == JSON_KIND_ARRAY ? field_read_each(reader, value, read_block, turn)
                                          : read_text(reader, value, turn);
}

static enum status read_turn(struct field_reader *reader, const struct json_tree *value, void *chat)
{
    static const char *const roles[] = {"user", "assistant", "system", NULL};
    struct word_choice role = {.words = roles};
    TRY(field_read_required(reader, value, "role", field_read_word, &role));
    return field_read_required(reader, value, "content", read_content,
                               &(struct turn_reader){chat, roles[role.index]});
}

/* If the assistant's turn is the last, the reply goes on from its text. */
static enum status read_turns(struct field_reader *reader, const struct json_tree *value,
                              void *place)
{
    struct conversation_builder *chat = place;
    struct open_message *last = &chat->message;
    TRY(field_read_each(reader, value, read_turn, chat));

    if (last->role && strcmp(last->role, "assistant") == 0 && last->calls.count == 0) {
        size_t parts = last->content.count;
        bool has_text = parts > 1 || (parts == 1 && last->content.children->text.length > 0);
        chat->conversation.continues_final_message = has_text;
        if (!has_text)
            *last = (struct open_message){0};
    }
    return conversation_end_messages(reader, chat);
}

/* Tools */

static enum status read_tool(struct field_reader *reader, const struct json_tree *tool, void *chat)
{
    static const char *const types[] = {"custom", NULL};
    TRY(field_read_optional(reader, tool, "type", field_read_word,
                            &(struct word_choice){.words = types}));
    return conversation_add_flat_tool(reader, chat, tool, "input_schema");
}

static enum status read_tools(struct field_reader *reader, const struct json_tree *value,
                              void *chat)
{
    return field_read_each(reader, value, read_tool, chat);
}

static enum status read_tool_choice(struct field_reader *reader, const struct json_tree *value,
                                    void *place)
{
    static const char *const types[] = {"auto", "none", "any", "tool", NULL};
    static const enum tool_choice choices[] = {TOOL_CHOICE_AUTO, TOOL_CHOICE_NONE,
                                               TOOL_CHOICE_REQUIRED, TOOL_CHOICE_REQUIRED};
    struct generation_request *request = place;
    int type;
    TRY(field_read_type(reader, value, types, &type));
    request->tool_choice = choices[type];

    if (strcmp(types[type], "tool") == 0)
        TRY(field_read_required(reader, value, "name", field_read_string, &request->tool_name));
    return field_read_optional(reader, value, "disable_parallel_tool_use", field_read_bool,
                               &request->allows_one_call);
}

/* Options */

static enum status read_thinking(struct field_reader *reader, const struct json_tree *value,
                                 void *chat)
{
    static const char *const types[] = {"disabled", "enabled", "adaptive", NULL};
    int type;
    TRY(field_read_type(reader, value, types, &type));
    return conversation_set_thinking(reader, chat, type > 0);
}

static enum status read_format(struct field_reader *reader, const struct json_tree *value,
                               void *schema)
{
    static const char *const types[] = {"json_schema", NULL};
    int type;
    TRY(field_read_type(reader, value, types, &type));
    return field_read_required(reader, value, "schema", field_keep_object, schema);
}

/* Unlike OpenAI's, an effort does not ask for thinking. */
static enum status read_output_config(struct field_reader *reader, const struct json_tree *value,
                                      void *place)
{
    struct generation_call *call = place;
    TRY(conversation_set_thinking(reader, &call->chat, false));
    TRY(field_read_optional(reader, value, "effort", conversation_read_effort, &call->chat));
    return field_read_optional(reader, value, "format", read_format, &call->request.schema);
}

const struct request_field anthropic_fields[] = {
    {"model", field_read_string, IN_CALL(model_name)},
    {"stream", field_read_bool, IN_CALL(request.streams)},
    {"system", conversation_read_system, IN_CALL(chat)},
    {"messages", read_turns, IN_CALL(chat), .is_required = true},
    {"stop_sequences", field_read_stops, IN_CALL(request)},
    {"tools", read_tools, IN_CALL(chat)},
    {"tool_choice", read_tool_choice, IN_CALL(request)},
    {"chat_template_kwargs", conversation_read_variables, IN_CALL(chat)},
    {"thinking", read_thinking, IN_CALL(chat)},
    {"output_format", read_format, IN_CALL(request.schema)},
    {"output_config", .read = read_output_config},

    HARMLESS_FIELD("cache_control"),
    HARMLESS_FIELD("inference_geo"),
    HARMLESS_FIELD("metadata"),
    HARMLESS_FIELD("service_tier"),
    HARMLESS_FIELD("speed"),

    /* It lets a server drop old blocks to save tokens, and agents send it with every request. */
    HARMLESS_FIELD("context_management"),

    REFUSED_FIELD("n", "1"),
    {0},
};

/* Clients that have not asked for thinking take the first block for the text. */
enum status anthropic_prepare(struct generation_call *call, struct error *err)
{
    (void)err;
    call->request.streams &= !call->request.only_counts;
    return conversation_set_thinking(&call->reader, &call->chat, false);
}
