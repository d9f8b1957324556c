/* rules.h: what a request asks of its replies, checked and made ready. */
#pragma once

#include "models/generation/reply/stops.h"
#include "models/generation/reply/syntax.h"
#include "text/grammar/matcher.h"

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

struct reply_grammar {
    struct grammar *grammar; /* NULL if there is none */
    struct grammar_matcher *matcher;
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
    bool has_strict_calls; /* the model may answer freely, but a call follows its grammar */

    const struct json_tree *schema; /* of the content, or NULL */
    struct reply_grammar content, calls;

    /* Only with a grammar. The choices take turns with them. */
    uint64_t *mask, *reasoning_mask;
    bool has_reasoning_mask;
};

struct buffer;

/* Copies a buffer's bytes into one text, with a NUL after it. */
MUST_CHECK enum status join_pieces(const struct buffer *buffer, struct arena *arena,
                                   struct text *out, struct error *err);
