/* store.h: what one model keeps for grammars: its tokens as tries, the grammars that were used
 * lately, and the masks that took long to find. It holds nothing until a grammar is asked for, and
 * both caches are bounded.
 *
 * Threads: any. */
#pragma once

#include "text/grammar/grammar.h"
#include "text/grammar/mask.h"

struct grammar_store;

/* What the vocabulary points to must outlast the store. */
MUST_CHECK enum status grammar_store_create(struct grammar_vocabulary vocabulary,
                                            struct grammar_store **out, struct error *err);

/* Accepts NULL. Every grammar must have been released. */
void grammar_store_destroy(struct grammar_store *store);

/* The grammar that was built under the same key, or else a new one. It may block. */
MUST_CHECK enum status grammar_acquire(struct grammar_store *store, struct text key,
                                       grammar_build_fn *build, const void *context,
                                       struct grammar **out, struct error *err);
void grammar_release(struct grammar_store *store, struct grammar *grammar); /* accepts NULL */

/* The rest is for the matcher, which holds a grammar. */

const struct lexicon *store_lexicon(const struct grammar_store *store);

/* A place in a text. It has no padding. */
struct mask_key {
    uint64_t grammar_serial;
    uint32_t rule, state, count;
    uint32_t reader[3];
};

/* Adds the tokens that were saved under the key to the mask, or returns false. */
bool store_recall_mask(struct grammar_store *store, const struct mask_key *key, uint64_t *mask);
void store_save_mask(struct grammar_store *store, const struct mask_key *key, const uint64_t *mask);
