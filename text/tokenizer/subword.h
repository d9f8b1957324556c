/* subword.h: the model proper, which divides one word into tokens of its vocabulary. */
#pragma once

#include "text/tokenizer/scratch.h"
#include "text/tokenizer/vocabulary.h"

#define NO_TOKEN TRIE_NO_VALUE

/* A token, and its bytes [begin, end) in the word. */
struct subword {
    int32_t id;
    uint32_t begin, end;
};

/* The state of one call. The caller sets the first three, and zeroes the rest. */
struct division {
    struct scratch *scratch;
    size_t listed_bytes; /* a word this short that is one token hardly ever reaches the model */

    /* Tokens that are not to be made of the word's own characters, unless they are one; or NULL. */
    const struct id_set *avoided;

    struct scratch_array subwords; /* the result, which the caller empties by zeroing `count` */
    size_t count;
    struct scratch_array nodes, queue; /* the model's own */
};

struct subword_model {
    /* The word is not empty. */
    enum status (*divide)(const struct subword_model *model, struct text word,
                          struct division *division);
    const void *rules; /* the kind's own, in the tokenizer's arena */

    struct vocabulary vocabulary;
    int32_t unknown_id;            /* or NO_TOKEN */
    bool spells_unknown_as_found;  /* which counts when offsets are trimmed */
    int32_t byte_ids[BYTE_VALUES]; /* of <0x00> to <0xFF>; all NO_TOKEN without byte_fallback */
};

/* Older files give the model no type, and then its options tell, as in the library. */
const char *subword_model_type(const json_t *spec);

/* Adds the type to a `spec` that has none. */
MUST_CHECK enum status subword_model_load(struct tokenizer_loader *loader, json_t *spec,
                                          struct subword_model *model);

/* A BPE model as plain lists. It has merges, or else SentencePiece's scores and byte tokens. */
struct bpe_listing {
    const struct text *tokens; /* by id: valid UTF-8, and empty for an id that is not used */
    size_t token_count;
    const struct text *merges; /* each is "left right" */
    size_t merge_count;
    const double *scores; /* by id, with the precision of a float */
    int32_t unknown_id;   /* of one of the tokens, or NO_TOKEN */
    bool ignores_merges;
};

MUST_CHECK enum status bpe_from_listing(struct tokenizer_loader *loader,
                                        const struct bpe_listing *listing,
                                        struct subword_model *model);

/* The rest is for the kinds of model. Each loads into a `struct subword_model`. */
MUST_CHECK enum status wordpiece_load(struct tokenizer_loader *loader, const json_t *spec,
                                      void *target);
MUST_CHECK enum status bpe_load(struct tokenizer_loader *loader, const json_t *spec, void *target);
MUST_CHECK enum status unigram_load(struct tokenizer_loader *loader, const json_t *spec,
                                    void *target);

/* Finds <0x00> to <0xFF> in the vocabulary, if the model falls back on them. */
void subword_find_bytes(struct subword_model *model, bool falls_back);

/* Reads "vocab", which has this type, and "byte_fallback". */
MUST_CHECK enum status subword_load_vocabulary(struct tokenizer_loader *loader, const json_t *spec,
                                               json_type type, struct subword_model *model);

/* Whether each of the bytes has a token of its own. */
bool subword_has_bytes(const struct subword_model *model, struct text text);

MUST_CHECK static inline enum status division_add(struct division *division, int32_t id,
                                                  size_t begin, size_t end)
{
    TRY(scratch_reserve(division->scratch, &division->subwords, division->count + 1,
                        sizeof(struct subword)));
    struct subword *subwords = division->subwords.items;
    subwords[division->count++] = (struct subword){id, (uint32_t)begin, (uint32_t)end};
    return ST_OK;
}
