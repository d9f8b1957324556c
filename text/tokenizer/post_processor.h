/* post_processor.h: how the tokens of one text or two are laid out among special tokens. */
#pragma once

#include "text/tokenizer/spec.h"

enum token_slot_kind {
    SLOT_FIRST, /* the tokens of a text; these two index arrays of texts */
    SLOT_SECOND,
    SLOT_SPECIAL,
};

struct token_slot {
    enum token_slot_kind kind;
    int32_t type_id;
    int32_t id; /* if special */
};

struct token_layout {
    struct token_slot slots[MAX_STEPS];
    size_t count, special_count;
};

struct post_processor {
    struct token_layout single, pair;

    /* Each trim takes the spaces of a token out of its offsets. This says whether it spares one
     * space before the first token, which the pre-tokenizer may have put there. */
    bool trim_spares_prefix[MAX_STEPS];
    size_t trim_count;
};

/* `processor` starts zeroed. Without a spec, the texts simply follow each other. */
MUST_CHECK enum status post_processor_load(struct tokenizer_loader *loader, const json_t *spec,
                                           struct post_processor *processor);

/* A and B are the texts, C the opening token and S the closing one. A digit is the type of what
 * follows it, which is 0 at first. BERT's pair is "CAS1BS". */
struct layout_pattern {
    const char *single, *pair;
};

/* Replaces the layouts, and keeps the trims. */
MUST_CHECK enum status post_processor_set_layout(struct tokenizer_loader *loader,
                                                 const struct layout_pattern *pattern,
                                                 int32_t opening, int32_t closing,
                                                 struct post_processor *processor);
