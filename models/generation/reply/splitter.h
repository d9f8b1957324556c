/* splitter.h: sorts a reply's decoded text into reasoning, content and tool calls.
 *
 * It takes a byte at a time, so tokens' edges cannot matter, and holds back whatever later bytes
 * may give another meaning. White space next to a marker belongs to the marker. */
#pragma once

#include "models/generation/reply/rules.h"

/* In the rules' arena, with a NUL after it. */
struct growing_text {
    char *bytes;
    size_t length, capacity;
};

enum split_phase {
    SPLIT_OPENING, /* reasoning may still begin */
    SPLIT_REASONING,
    SPLIT_CONTENT,
    SPLIT_CALL,
    SPLIT_DONE, /* the one call that was allowed has come */
};

/* How far the held text has come as a call. */
struct call_scan {
    size_t marker_at, body_at;
    size_t depth;
    bool has_begun, is_quoted, is_escaped;
};

struct reply_splitter {
    const struct reply_rules *rules;
    struct generated_choice *choice;
    struct reply_segment *segments;
    struct growing_text last_text; /* of the last segment */
    size_t call_count;

    enum split_phase phase;
    struct growing_text held;
    size_t matched;   /* the bytes of the awaited marker that it ends with */
    bool skips_space; /* a marker has just ended */
    bool has_content; /* since the start, or the last call */
    struct call_scan call;
};

struct reply_splitter splitter_make(const struct reply_rules *rules,
                                    struct generated_choice *choice);

/* The text is UTF-8 and markers' bytes. The choice is valid whenever a character is whole. */
MUST_CHECK enum status splitter_add(struct reply_splitter *splitter, struct text text,
                                    struct error *err);

/* Releases what is held. */
MUST_CHECK enum status splitter_finish(struct reply_splitter *splitter, struct error *err);
