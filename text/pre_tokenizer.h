/* pre_tokenizer.h: splits normalized text into words, which the model tokenizes one by one.
 *
 * It is a flat list of steps. Each hands its pieces to the next as it finds them, so no list of
 * words is ever held. No piece is empty. */
#pragma once

#include "text/cut.h"
#include "text/pattern.h"

struct splitting;

struct pre_tokenizer_step {
    enum status (*run)(struct splitting *splitting, size_t index, const struct piece *piece);
    enum cut_verdict (*judge_cut)(const struct pre_tokenizer_step *step, struct cut *cut);

    /* for splitting */
    struct pattern pattern;
    int behavior;
    bool invert;

    /* for marking the starts of words */
    struct text space; /* what a space becomes */
    int prepend_scheme;
};

struct pre_tokenizer {
    struct pre_tokenizer_step steps[MAX_STEPS];
    size_t count;
    bool needs_origins; /* even if the request wants no offsets */
};

/* The state of one call. The caller sets the first three, and zeroes the rest. */
struct splitting {
    const struct pre_tokenizer *pre_tokenizer;
    struct scratch *scratch;
    enum status (*take_word)(struct splitting *splitting, const struct piece *word);
    struct piece_builder outputs[MAX_STEPS];
};

/* `pre_tokenizer` starts zeroed, and needs pre_tokenizer_fini() even after a failure. */
MUST_CHECK enum status pre_tokenizer_load(struct loader *loader, const json_t *spec,
                                          struct pre_tokenizer *pre_tokenizer);
void pre_tokenizer_fini(struct pre_tokenizer *pre_tokenizer);

MUST_CHECK enum status pre_tokenizer_run(struct splitting *splitting, const struct piece *piece);

/* Whether the words on both sides of the cut are those of the whole. */
bool pre_tokenizer_splits_at(const struct pre_tokenizer *pre_tokenizer, struct cut cut);

/* The character that stands for a byte in a byte-level vocabulary. Printable ones stand for
 * themselves, and the others are numbered from U+0100. */
static inline int32_t byte_level_character(uint8_t byte)
{
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x121 + byte - 0x7F;
    return byte == 0xAD ? 0x143 : byte;
}
