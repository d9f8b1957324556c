/* vocabulary.h: a model's tokens, by id and by spelling. */
#pragma once

#include "text/tokenizer/spec.h"
#include "text/tokenizer/trie.h"

/* Ids may have gaps. This bounds what a stray large one can cost. */
#define MAX_TOKEN_ID ((1 << 24) - 1)

struct vocabulary {
    struct trie ids;
    struct text *spellings; /* by id; `bytes` is NULL in a gap */
    size_t id_count;        /* one more than the largest id */
    size_t token_count;
};

/* A bit for each id below the count. */
struct id_set {
    uint8_t *bits;
    size_t id_count;
};

/* `set` may be NULL. */
static inline bool id_set_holds(const struct id_set *set, int32_t id)
{
    return set && (size_t)id < set->id_count && set->bits[id / 8] >> (id % 8) & 1;
}

/* Reads {"token": id, ...}, or [["token", ...], ...] in the order of the ids. */
MUST_CHECK enum status vocabulary_load(struct tokenizer_loader *loader, const json_t *tokens,
                                       struct vocabulary *vocabulary);

/* Copies the tokens, which are in the order of their ids. One that is empty is a gap. */
MUST_CHECK enum status vocabulary_from_list(struct tokenizer_loader *loader,
                                            const struct text *tokens, size_t count,
                                            struct vocabulary *vocabulary);

/* The id of a token that must be there. `role` says what needs it. */
MUST_CHECK enum status vocabulary_require(const struct vocabulary *vocabulary, struct text token,
                                          const char *role, int32_t *id, struct error *err);
