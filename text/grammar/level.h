/* level.h: where a text stands in a grammar, and where one more byte takes it. Private to this
 * folder.
 *
 * However ambiguous a schema is, the JSON's own structure is not. So a match is one stack, with a
 * level for each open value, and a level lists the rules that its value may still satisfy. Every
 * one of them can be finished, so no match is a dead end.
 *
 * Levels never change. A step makes new ones in a pool, and shares the rest of the stack. */
#pragma once

#include "text/grammar/characters.h"

struct rule_candidate {
    const struct grammar_rule *rule;
    uint32_t state; /* a text's in its automaton; for an object, how many members it is past */
};

struct used_key {
    uint64_t hash;
    const struct used_key *next;
};

enum container_phase {
    AFTER_OPENING,
    AFTER_COMMA,
    AFTER_KEY,
    AFTER_COLON,
    AFTER_VALUE,
};

struct container_progress {
    const struct used_key *keys; /* those that no schema names */
    enum container_phase phase;
    uint16_t blanks; /* in this gap, since its line break if it has one */
    bool has_line_break;
};

struct text_progress {
    struct character_reader reader;
    uint64_t hash;
};

struct grammar_match {
    const struct grammar_match *parent;
    const struct rule_candidate *candidates;
    uint32_t candidate_count;
    uint32_t count; /* of characters or items */
    enum rule_kind kind;
    uint32_t depth; /* the open arrays and objects, this one included */

    union {
        const struct grammar_place *place;
        struct text_progress text;
        struct container_progress container;
    };
};

struct level_pool {
    char *begin, *next, *end;
    size_t step_bytes; /* the most that one step takes */

    /* A rule is marked if its entry is the current stamp. */
    uint64_t *stamps, stamp;

    size_t steps;      /* a measure of work, for the caller to bound and to reset */
    bool is_exhausted; /* a step has failed for want of room */
};

MUST_CHECK enum status level_pool_init(struct level_pool *pool, const struct grammar *grammar,
                                       struct arena *arena, struct error *err);

/* Each gives NULL if the text can no longer be finished. */
const struct grammar_match *level_step(struct level_pool *pool, const struct grammar_match *level,
                                       uint8_t byte);
const struct grammar_match *level_step_special(struct level_pool *pool,
                                               const struct grammar_match *level, int32_t id);

/* Moves what a stack has in the pool to the arena. NULL if the arena fails. */
const struct grammar_match *level_keep(const struct level_pool *pool,
                                       const struct grammar_match *level, struct arena *arena);

bool level_is_whole(const struct grammar_match *level);
