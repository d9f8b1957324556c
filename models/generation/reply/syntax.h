/* syntax.h: how a model marks its reasoning and its tool calls, as its chat template shows. */
#pragma once

#include "models/generation/reply/parser.h"
#include "text/grammar/store.h"

enum reply_marker_role {
    MARKER_REASONING_OPEN,
    MARKER_REASONING_CLOSE,
    MARKER_CALL_OPEN,
    MARKER_CALL_CLOSE,
    MARKER_CALL_ID,
    MARKER_ARGUMENTS,
    MARKER_COUNT,
};

/* In decoded text, a marker that is a special token is one byte from here on. UTF-8 has no such
 * bytes, so ordinary tokens that spell its name stay text. */
#define FIRST_MARKER_BYTE 0xF8

struct reply_marker {
    struct text spelling; /* empty if the model has no such marker */
    struct text decoded;  /* the spelling, or else its one byte */
    int32_t id;           /* of the token that is the whole marker, or -1 */
    bool is_special;
};

enum call_style {
    CALLS_UNKNOWN,
    CALLS_TAGGED_JSON, /* <tool_call>{"name": F, "arguments": {...}}</tool_call> */
    CALLS_TAGGED_TEXT, /* <tool_call><function=F><parameter=P>text</parameter>...</tool_call> */
    CALLS_BARE_JSON,   /* {"name": F, "parameters": {...}}, perhaps after <|python_tag|> */
    CALLS_LISTED,      /* [TOOL_CALLS][{"name": F, "arguments": {...}}, ...] */
    CALLS_NAMED,       /* [TOOL_CALLS]F[ARGS]{...} */
};

#define FUNCTION_OPEN "<function="
#define FUNCTION_CLOSE "</function>"
#define PARAMETER_OPEN "<parameter="
#define PARAMETER_CLOSE "</parameter>"

struct reply_syntax {
    const struct decoder_parts *parts;
    struct grammar_vocabulary vocabulary;
    struct grammar_store *store;

    enum call_style style;
    struct reply_marker markers[MARKER_COUNT];
    bool takes_one_call;   /* the template cannot write a past message that has more */
    bool template_reasons; /* the template knows of reasoning */
};

static inline bool is_reply_space(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

static inline struct text without_trailing_space(struct text text)
{
    while (text.length > 0 && is_reply_space(text.bytes[text.length - 1]))
        text.length--;
    return text;
}

static inline bool has_suffix(struct text text, struct text suffix)
{
    return text.length >= suffix.length &&
           texts_equal((struct text){text.bytes + text.length - suffix.length, suffix.length},
                       suffix);
}

/* How much of the marker a text ends with after one more byte, if it ended with `matched` bytes of
 * it before. No marker has its first byte twice. */
static inline size_t marker_advance(struct text marker, size_t matched, char byte)
{
    return byte == marker.bytes[matched] ? matched + 1 : byte == marker.bytes[0];
}
