/* rules.h: what a request asks of its replies, checked and made ready. */
#pragma once

#include "models/generation/reply/stops.h"
#include "models/generation/reply/syntax.h"

struct offered_tool {
    const char *name;
    const struct json_tree *parameters; /* a schema, or NULL */
    bool is_strict;
};

/* Where the prompt leaves the model. */
enum reply_opening {
    OPENS_WITH_CONTENT,
    OPENS_EITHER_WAY,
    OPENS_WITH_REASONING,
};

struct reply_rules {
    struct reply_syntax *syntax;
    struct arena *arena;
    struct stop_strings stops;

    bool is_chat;
    bool continues_message;
    enum reply_opening opening;

    struct offered_tool *tools; /* those that may be called */
    size_t tool_count;
    bool requires_call, allows_one_call;

    const struct json_tree *schema; /* of the content, or NULL */
};
