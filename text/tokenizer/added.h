/* added.h: tokens that are found in the text whole, before the model sees it. Some are looked for
 * in the raw text, and the others once it is normalized. */
#pragma once

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/vocabulary.h"

struct added_token {
    struct text content;
    int32_t id;
    bool single_word;               /* only where no word character touches it */
    bool strips_left, strips_right; /* takes the whitespace beside it */
    bool is_normalized;
    bool is_special;  /* it is marked so, or declared */
    bool is_marker;   /* it does not count in literals, as no special token does */
    bool is_declared; /* it has a role, or is one of the extra special tokens */
};

/* The tokens of one of the two kinds. */
struct added_set {
    const struct added_token *tokens;
    struct trie indexes;                            /* into `tokens`, by what is looked for */
    bool firsts[BYTE_VALUES], seconds[BYTE_VALUES]; /* the bytes that a token can start with */
    size_t first_count;                             /* of those that are true */
    char any_first;
    bool strips;

    /* A bit for the low bytes of each two characters between which a cut could harm a token. */
    uint8_t forbids_cut[BYTE_VALUES][BYTE_VALUES / 8];
};

struct added_tokens {
    struct added_token *tokens;
    size_t count;
    struct added_set raw;
};

MUST_CHECK enum status added_tokens_load(struct tokenizer_loader *loader, const json_t *list,
                                         const struct vocabulary *vocabulary,
                                         struct added_tokens *added);

/* Fills a zeroed set with the tokens that are normalized, or without a normalizer with the others.
 */
MUST_CHECK enum status added_set_load(struct tokenizer_loader *loader,
                                      const struct added_tokens *added,
                                      const struct normalizer *normalizer, struct added_set *set);

/* Whether it is a word between signs, as "<think>" and "[INST]" are, or like "<|0.02|>". Only such
 * a token can become a marker without being special. */
bool added_is_bracketed(struct text content);

/* The parts of a text in which no token is a marker, as in struct encode_request. */
struct literals {
    const struct text_range *ranges;
    size_t count;
};

/* A search through one piece. It starts zeroed but for the literals, which need its origins. */
struct added_search {
    struct literals literals;
    const struct added_token *token; /* the last found */
    size_t begin, end;               /* its bytes, with any whitespace that it takes */
    size_t resume;
};

/* Finds the next token: the longest of the leftmost. False if there is none. */
bool added_set_find(const struct added_set *set, const struct text_piece *piece,
                    struct added_search *search);

bool added_set_passes_cut(const struct added_set *set, const struct cut *cut);
