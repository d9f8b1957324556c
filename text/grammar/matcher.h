/* matcher.h: follows tokens through a grammar, and says which may come next.
 *
 * A match is where a text stands. It never changes, and lasts as long as the matcher's arena, so
 * one matcher serves any number of texts. After a token that was allowed, the text can be finished.
 *
 * Threads: one at a time. */
#pragma once

#include "text/grammar/store.h"

struct grammar_match;
struct grammar_matcher;

/* The matcher lies in the arena. The grammar must outlast its use. */
MUST_CHECK enum status matcher_create(struct grammar_store *store, const struct grammar *grammar,
                                      struct arena *arena, struct grammar_matcher **out,
                                      struct error *err);

const struct grammar_match *matcher_start(const struct grammar_matcher *matcher);

/* Adds the tokens that may come next to the mask. End tokens are never among them. It fails rather
 * than work for long, which only a schema with very many alike choices can cause. */
MUST_CHECK enum status matcher_allow(struct grammar_matcher *matcher,
                                     const struct grammar_match *match, uint64_t *mask,
                                     struct error *err);

/* `*match` becomes NULL if the token was not allowed. */
MUST_CHECK enum status matcher_advance(struct grammar_matcher *matcher,
                                       const struct grammar_match **match, int32_t id,
                                       struct error *err);

/* Whether the text may end here. */
bool match_is_whole(const struct grammar_match *match);
