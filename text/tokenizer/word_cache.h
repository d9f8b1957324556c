/* word_cache.h: the tokens of recent words that the word table lacks, such as names and runs of
 * spaces. Dividing those few would take half of the time. A word replaces whichever had its slot.
 *
 * Threads: any number may use a cache at once. None waits: a slot that is in use counts as a miss.
 */
#pragma once

#include "text/tokenizer/token.h"

/* A word's bytes and its ids share this room. */
#define WORD_CACHE_SLOT_BYTES 252
#define WORD_CACHE_MAX_IDS (WORD_CACHE_SLOT_BYTES / sizeof(int32_t))

struct word_cache;

/* NULL if there is no memory. Release it with free(). */
struct word_cache *word_cache_create(void);

/* Returns how many ids the word has, or 0 if it is not there. */
size_t word_cache_find(struct word_cache *cache, struct text word, int32_t ids[WORD_CACHE_MAX_IDS]);

/* Leaves out a word that does not fit. */
void word_cache_add(struct word_cache *cache, struct text word, const struct token *tokens,
                    size_t count);
