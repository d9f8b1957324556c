/* folder.h: turns the files of a checkpoint's folder into one description of the tokenizer that
 * transformers' AutoTokenizer makes of them. A setting that it acts on is applied or refused. */
#pragma once

#include "text/tokenizer/post_processor.h"

struct tokenizer_description {
    json_t *spec;       /* in the form of tokenizer.json; the caller releases it */
    const char *source; /* the name of the main file, for messages */
    bool has_exact_scores;
    json_t *declared_tokens; /* has all_special_tokens for its keys; the caller releases it */

    /* The layout, if the class has its own. Its two tokens are among the added ones, and `spec`
     * owns their contents; one that the pattern lacks may be NULL. */
    const struct layout_pattern *layout;
    const char *opening, *closing;

    struct tokenizer_traits traits;
};

MUST_CHECK enum status
folder_describe(const char *folder, struct tokenizer_description *description, struct error *err);
