/* mask.h: a set of a model's tokens. Bit `id % 64` of word `id / 64` stands for a token. */
#pragma once

#include "text/tokenizer/detokenizer.h"

struct grammar_vocabulary {
    const struct detokenizer *detokenizer;
    size_t count; /* of the model's logits */
    const int32_t *end_ids;
    size_t end_count;
};

static inline bool vocabulary_ends_at(const struct grammar_vocabulary *vocabulary, int32_t id)
{
    for (size_t i = 0; i < vocabulary->end_count; i++)
        if (vocabulary->end_ids[i] == id)
            return true;
    return false;
}

/* What the token adds to a reply's text: nothing if it is special or ends the reply. */
static inline struct text vocabulary_text(const struct grammar_vocabulary *vocabulary, int32_t id)
{
    if (detokenizer_is_special(vocabulary->detokenizer, id) || vocabulary_ends_at(vocabulary, id))
        return (struct text){0};
    return detokenizer_bytes(vocabulary->detokenizer, id);
}

static inline size_t mask_words(size_t token_count)
{
    return (token_count + 63) / 64;
}

static inline void mask_set(uint64_t *mask, int32_t id)
{
    mask[(uint32_t)id / 64] |= UINT64_C(1) << (uint32_t)id % 64;
}

static inline bool mask_has(const uint64_t *mask, int32_t id)
{
    return mask[(uint32_t)id / 64] >> (uint32_t)id % 64 & 1;
}

static inline void mask_unite(uint64_t *restrict mask, const uint64_t *restrict other, size_t words)
{
    for (size_t i = 0; i < words; i++)
        mask[i] |= other[i];
}
