/* description.h: what a tokenizer is built from, whichever files it came in. */
#pragma once

#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/subword.h"

struct tokenizer_description {
    json_t *spec;                    /* as tokenizer.json, with "mask_token" and the like */
    const char *source;              /* the name of the main file, for messages */
    const struct bpe_listing *model; /* if not NULL, it stands for that of `spec` */
    bool has_exact_scores;
    json_t *declared_tokens; /* has all_special_tokens for its keys */

    /* The layout, if the class has its own. Its two tokens are among the added ones, and `spec`
     * owns their contents; one that the pattern lacks may be NULL. */
    const struct layout_pattern *layout;
    const char *opening, *closing;
    bool lacks_layout; /* Whisper's, so this serves only a model that frames its texts itself */

    struct tokenizer_traits traits;
};

/* Releases the description's JSON, also if it fails. Messages name the part, but not the file. */
MUST_CHECK enum status tokenizer_build(struct tokenizer_description *description,
                                       struct tokenizer **out, struct error *err);
