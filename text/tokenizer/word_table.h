/* word_table.h: the short words that come out as one token, which are most words of most texts.
 *
 * The table is filled at load, by tokenizing what the vocabulary's spellings stand for. It is only
 * a shortcut: a word that it lacks goes through the remaining stages. */
#pragma once

#include <string.h>

#include "text/tokenizer/tokenizer.h"

#define WORD_TABLE_MAX_BYTES 12
#define WORD_TABLE_PROBES 4
#define UNLISTED_WORD (-1)

/* The key is the word, filled up with 0xFF, which UTF-8 never holds. A free slot is all 0xFF. */
struct word_slot {
    uint64_t head;
    uint32_t tail;
    int32_t id;
};

struct word_table {
    struct word_slot *slots;
    uint64_t home_count; /* of the slots at which a search can start */
};

/* Makes an empty table for about `count` words. */
MUST_CHECK enum status word_table_init(struct word_table *table, size_t count, struct arena *arena,
                                       struct error *err);

/* Leaves the word out if its slots are taken, so add the frequent ones first. */
void word_table_add(struct word_table *table, struct text word, int32_t id);

/* A search is begun some time before it is finished, so that its wait for memory overlaps others.
 */
struct word_search {
    uint64_t head;
    uint32_t tail;
    struct word_slot *home; /* NULL if there is nothing to search */
};

/* Begins a search for the bytes [begin, end) of the text. `table` may be NULL. */
static inline struct word_search word_search_begin(const struct word_table *table, struct text text,
                                                   size_t begin, size_t end)
{
    static const uint8_t filling[2 * WORD_TABLE_MAX_BYTES] = {
        [WORD_TABLE_MAX_BYTES... 2 * WORD_TABLE_MAX_BYTES - 1] = 0xFF};

    if (!table || end - begin > WORD_TABLE_MAX_BYTES)
        return (struct word_search){0};

    /* Reading past the word, where the text allows it, spares a branch on the word's length. */
    char copy[WORD_TABLE_MAX_BYTES] = {0};
    const char *bytes = text.bytes + begin;
    if (text.length - begin < sizeof copy)
        bytes = memcpy(copy, bytes, end - begin);

    struct word_slot word;
    struct word_slot fill;
    memcpy(&word, bytes, WORD_TABLE_MAX_BYTES);
    memcpy(&fill, filling + WORD_TABLE_MAX_BYTES - (end - begin), WORD_TABLE_MAX_BYTES);

    struct word_search search = {word.head | fill.head, word.tail | fill.tail, table->slots};
    uint64_t hash = (search.head ^ search.head >> 29 ^ search.tail) * UINT64_C(0x9E3779B97F4A7C15);
    search.home += (hash >> 32) * table->home_count >> 32;
    __builtin_prefetch(search.home);
    return search;
}

/* The word's slot, or the free one where it belongs, or NULL. */
static inline struct word_slot *word_search_slot(const struct word_search *search)
{
    struct word_slot *slot = search->home;
    for (size_t probe = 0; slot && probe < WORD_TABLE_PROBES; probe++, slot++)
        if ((slot->head == search->head && slot->tail == search->tail) || slot->id == UNLISTED_WORD)
            return slot;
    return NULL;
}

/* The word's id, or UNLISTED_WORD. */
static inline int32_t word_search_finish(const struct word_search *search)
{
    const struct word_slot *slot = word_search_slot(search);
    return slot ? slot->id : UNLISTED_WORD;
}
