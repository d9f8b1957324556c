/* bpe.h: the tables of byte-pair encoding, which bpe_load.c fills and bpe.c uses. */
#pragma once

#include "text/tokenizer/subword.h"

#define NO_RANK UINT32_MAX

/* Those of one or two bytes, which include all of a byte-level alphabet. */
#define LISTED_CHARACTERS 0x800

struct merge {
    int32_t left, right, result;
    uint32_t rank; /* NO_RANK in a free slot */
};

struct bpe {
    struct merge *merges; /* a hash table, at most half full */
    size_t slot_mask;
    struct text prefix, suffix; /* of a word's later characters, and of its last */
    bool fuses_unknown, ignores_merges;
    int32_t character_ids[LISTED_CHARACTERS]; /* all NO_TOKEN if there is a prefix or a suffix */

    /* By id: whether a word with this spelling comes out as this one token. Most words do, and
     * so skip the merging. */
    bool *is_whole_word;
};

static inline size_t home_slot(const struct bpe *rules, int32_t left, int32_t right)
{
    uint64_t pair = (uint64_t)left << 32 | (uint32_t)right;
    return (size_t)(pair * UINT64_C(0x9E3779B97F4A7C15) >> 36) & rules->slot_mask;
}

/* The pair's slot, or the free one where it belongs. */
static inline struct merge *find_merge(const struct bpe *rules, int32_t left, int32_t right)
{
    for (size_t slot = home_slot(rules, left, right);; slot++) {
        struct merge *merge = &rules->merges[slot & rules->slot_mask];
        if (merge->rank == NO_RANK || (merge->left == left && merge->right == right))
            return merge;
    }
}

MUST_CHECK enum status bpe_divide(const struct subword_model *model, struct text word,
                                  struct division *division);
