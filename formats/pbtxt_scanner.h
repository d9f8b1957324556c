/* pbtxt_scanner.h: cuts protobuf's text format, or JSON, into tokens. */
#pragma once

#include "base/arena.h"
#include "base/text.h"

enum symbol_kind {
    SYMBOL_END,
    SYMBOL_MARK,   /* one character of punctuation */
    SYMBOL_WORD,   /* a name or a number */
    SYMBOL_STRING, /* unescaped, and joined with those that follow it */
};

struct scanner {
    const char *at, *end; /* a NUL is at the end */
    struct arena *arena;

    /* The current token. After a failure, `start` is where the mistake is. */
    enum symbol_kind kind;
    const char *start;
    const char *text; /* UTF-8, in the arena */
};

MUST_CHECK enum status scanner_advance(struct scanner *scanner, struct error *err);

static inline bool scanner_is_at(const struct scanner *scanner, char mark)
{
    return scanner->kind == SYMBOL_MARK && *scanner->start == mark;
}

/* Refuses the current token: "expected WHAT, found '...'". */
MUST_CHECK enum status scanner_expected(const struct scanner *scanner, const char *what,
                                        struct error *err);
