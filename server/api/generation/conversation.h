/* conversation.h: gathers any API's messages and tools into the form that chat templates take.
 *
 * A message is begun, gets its parts, and is closed by the next one or by the end of the list. */
#pragma once

#include "models/generation/fields.h"

/* Zeroed, it is empty. */
struct conversation_builder {
    struct conversation conversation; /* its flags may be set at any time */
    struct json_tree messages, tools, variables;

    /* The message that is open, unless it has no role. */
    struct open_message {
        const char *role;
        struct json_tree content, reasoning; /* their parts, which are joined by line breaks */
        struct json_tree calls;
        struct text name, call_id; /* `bytes` is NULL for one that it lacks */
    } message;
};

MUST_CHECK enum status conversation_begin_message(struct field_reader *reader,
                                                  struct conversation_builder *chat,
                                                  const char *role);

/* The same, but an open message that has this role stays open. */
MUST_CHECK enum status conversation_resume_message(struct field_reader *reader,
                                                   struct conversation_builder *chat,
                                                   const char *role);

/* Reads a list whose elements add to the builder, and closes the last message. */
MUST_CHECK enum status conversation_read_messages(struct field_reader *reader,
                                                  const struct json_tree *list, field_fn *read,
                                                  struct conversation_builder *chat);

/* Closes the last message, and refuses a conversation that has none. */
MUST_CHECK enum status conversation_end_messages(struct field_reader *reader,
                                                 struct conversation_builder *chat);

/* A string, or a list of text parts in any API's spelling. Its place is the open message's
 * `content` or `reasoning`. */
field_fn conversation_read_parts;

/* The same as a system message. Its place is the builder. */
field_fn conversation_read_system;

/* A call that the assistant has made. */
struct past_call {
    struct text id, name;
    struct json_tree arguments;
};

/* An object, or a string that holds one. Its place is a past call's `arguments`. */
field_fn conversation_read_arguments;

MUST_CHECK enum status conversation_add_call(struct field_reader *reader,
                                             struct conversation_builder *chat,
                                             const struct past_call *call);

/* A tool that has its "name", its "description", and under that key the schema of its arguments. */
MUST_CHECK enum status conversation_add_flat_tool(struct field_reader *reader,
                                                  struct conversation_builder *chat,
                                                  const struct json_tree *tool,
                                                  const char *schema_key);

/* The template's variables. Their place is the builder, and the first value of each one counts. */
field_fn conversation_read_variables, conversation_read_effort;
MUST_CHECK enum status conversation_set_thinking(struct field_reader *reader,
                                                 struct conversation_builder *chat, bool is_on);

const struct conversation *conversation_finish(struct conversation_builder *chat);
