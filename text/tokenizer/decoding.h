/* decoding.h: what the "decoder" of tokenizer.json does to each token. */
#pragma once

#include "text/tokenizer/spec.h"

/* Its steps apply in this order. */
struct decoding {
    struct text replaced, replacement; /* the first is empty if nothing is replaced */
    bool is_byte_level;
    bool has_byte_tokens; /* <0x0A> is that byte */
    bool is_fused;        /* so a later step sees one text */
    bool drops_first_space;
    bool bares_first_token; /* Metaspace drops it by replacing all that token's marks by nothing */

    /* In place of those steps: a space goes before each token, unless it has the prefix. */
    bool separates_words;
    struct text subword_prefix; /* `bytes` is NULL if there is none */
    bool cleans_up;             /* but not before punctuation */

    /* Why the decoder cannot be followed, or NULL. Only a model that writes text needs it, so this
     * does not fail the load. */
    const char *refusal;
};

/* `decoding` starts zeroed. It fails only for want of memory. */
MUST_CHECK enum status decoding_load(struct tokenizer_loader *loader, const json_t *spec,
                                     struct decoding *decoding);

/* Takes one token through the steps that need no other. `bytes` has room for its spelling. Returns
 * how many it wrote. */
size_t decoding_apply(const struct decoding *decoding, struct text spelling, char *bytes);

/* As Python's str.replace(), in place, so the replacement is no longer. Returns the new length. */
size_t decoding_replace(struct text replaced, struct text replacement, char *bytes, size_t length);
