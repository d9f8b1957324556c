/* normalizer.h: rewrites text before it is split. A normalizer is a flat list of steps. */
#pragma once

#include "text/tokenizer/cut.h"
#include "text/tokenizer/pattern.h"

struct normalizer_step;

/* The working memory of the steps, for one call. A zeroed struct is ready. */
struct normalizer_state {
    struct piece_builder outputs[2];
    struct scratch_array marks;
};

/* One step's work on one piece. */
struct rewrite {
    const struct normalizer_step *step;
    struct scratch *scratch;
    struct normalizer_state *state;
    struct text_piece input;      /* never empty */
    struct piece_builder *output; /* empty at first */
};

struct normalizer_step {
    enum status (*run)(const struct rewrite *rewrite);

    /* Whether the step does the same on both sides of the cut as on the whole. If so it leaves in
     * `left` and `right` what they become. NULL refuses every cut. */
    bool (*passes_cut)(const struct normalizer_step *step, struct cut *cut);

    /* A map of single characters, with its results for ASCII: a character, or NO_CHARACTER. */
    size_t (*map)(int32_t character, int32_t *out);
    int8_t ascii_map[ASCII_COUNT];

    bool keeps_ascii;             /* so it is skipped for text that is all ASCII */
    bool composes, compatibility; /* a normal form */
    bool strips_left, strips_right;
    struct pattern pattern;
    struct text content; /* what is put in */
    const struct charsmap *charsmap;
};

struct normalizer {
    struct normalizer_step steps[MAX_STEPS + 1]; /* one more for normalizer_add_lowercase() */
    size_t count;

    /* All the steps as one map, for text that is all ASCII. `run` is NULL if they are not one. */
    struct normalizer_step for_ascii;
};

/* `normalizer` starts zeroed, and needs normalizer_fini() even after a failure. */
MUST_CHECK enum status normalizer_load(struct tokenizer_loader *loader, const json_t *spec,
                                       struct normalizer *normalizer);
void normalizer_fini(struct normalizer *normalizer);

/* What sentence-transformers' do_lower_case makes of the normalizer that `spec` has loaded: it puts
 * a Lowercase first, unless there is one. The result borrows the steps, and needs no fini. */
void normalizer_add_lowercase(const json_t *spec, const struct normalizer *normalizer,
                              struct normalizer *lowercasing);

/* Replaces `*piece` with its normal form, which is valid until `state` is used again. */
MUST_CHECK enum status normalizer_run(const struct normalizer *normalizer, struct scratch *scratch,
                                      struct normalizer_state *state, struct text_piece *piece);

bool normalizer_passes_cut(const struct normalizer *normalizer, struct cut *cut);

/* The steps that have files of their own. */
struct normalizer_step normal_form_step(bool composes, bool compatibility);
MUST_CHECK enum status precompiled_load(struct tokenizer_loader *loader, const json_t *spec,
                                        struct normalizer_step *step);
