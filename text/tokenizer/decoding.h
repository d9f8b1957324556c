/* decoding.h: what the "decoder" of tokenizer.json does to each token, for the detokenizer. */
#pragma once

#include "text/tokenizer/spec.h"

/* Its steps apply in this order. */
struct decoding {
    struct text replaced, replacement; /* the first is empty if nothing is replaced */
    bool is_byte_level;
    bool has_byte_tokens; /* <0x0A> is that byte */
    bool is_fused;        /* so a later step sees one text */
    bool drops_first_space;

    /* Why the decoder cannot be followed, or NULL. Only a model that writes text needs it, so this
     * does not fail the load. */
    const char *refusal;
};

/* `decoding` starts zeroed. It fails only for want of memory. */
MUST_CHECK enum status decoding_load(struct tokenizer_loader *loader, const json_t *spec,
                                     struct decoding *decoding);
