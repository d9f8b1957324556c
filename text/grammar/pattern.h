/* pattern.h: the regular expressions of JSON Schema, as automata.
 *
 * A pattern matches anywhere in a text unless it is anchored. Clients check replies with
 * JavaScript's, Python's or Rust's expressions, which disagree on classes such as \w beyond ASCII.
 * So an automaton accepts only what all of them match. */
#pragma once

#include "text/grammar/dfa.h"

MUST_CHECK enum status dfa_from_pattern(struct grammar_work *work, struct text pattern,
                                        const struct dfa **out);

/* The rest is between the parser and the compiler. */

#define UNBOUNDED UINT32_MAX

struct code_set {
    struct code_range *ranges;
    size_t count;
};

enum term_kind {
    TERM_SET,
    TERM_SEQUENCE,
    TERM_CHOICE,
    TERM_REPEAT,
    TERM_START,
    TERM_END,
    TERM_AHEAD,
    TERM_NOT_AHEAD,
};

struct pattern_term {
    enum term_kind kind;
    struct code_set set; /* in order, apart, and with no surrogates */
    uint32_t least, most;

    /* Its parts, from the last to the first. */
    struct pattern_term *last, *previous;
};

/* The result is a choice of sequences, in the work's arena. The pattern is valid UTF-8. */
MUST_CHECK enum status pattern_parse(struct grammar_work *work, struct text pattern,
                                     struct pattern_term **out);
