/* constraint.h: keeps one choice within its request's grammars, from the end of its reasoning on.
 *
 * The content's grammar and the calls' are followed side by side until one of them fails. It reads
 * the tokens for itself, since the splitter lags behind whatever may start a stop string. */
#pragma once

#include "models/generation/reply/rules.h"

enum constraint_phase {
    CONSTRAINT_FREE,
    CONSTRAINT_OPENING, /* the first token may open reasoning */
    CONSTRAINT_REASONING,
    CONSTRAINT_ANSWER,
};

struct reply_constraint {
    struct reply_rules *rules;
    enum constraint_phase phase;
    size_t matched; /* the bytes of the closing marker that the reasoning ends with */
    const struct grammar_match *content, *calls; /* NULL once it cannot be that */
};

struct reply_constraint constraint_make(struct reply_rules *rules);

/* As reply_parser_mask(). */
MUST_CHECK enum status constraint_mask(const struct reply_constraint *constraint,
                                       const uint64_t **out, struct error *err);

/* Takes a token that the mask allowed. `opens_call` says that it was the marker of a call. */
MUST_CHECK enum status constraint_add(struct reply_constraint *constraint, int32_t id,
                                      bool opens_call, struct error *err);

/* Whether a grammar is followed, and the reply may end here. */
bool constraint_is_whole(const struct reply_constraint *constraint);
