/* pre_tokenizer.h: splits normalized text into words, which the model tokenizes one by one.
 *
 * It is a flat list of steps. Each hands its pieces to the next as it finds them, so no list of
 * all words is ever held. No piece is empty. */
#pragma once

#include "text/tokenizer/cut.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/token.h"
#include "text/tokenizer/word_cache.h"
#include "text/tokenizer/word_table.h"

#define MAX_UNSPELLED_BYTES 32

struct splitting;

struct pre_tokenizer_step {
    enum status (*run)(struct splitting *splitting, size_t index, const struct text_piece *piece);
    enum cut_verdict (*judge_cut)(const struct pre_tokenizer_step *step, struct cut *cut);

    /* Optional: undoes the step's respelling in place, and returns the new length, or 0. */
    size_t (*unspell)(const struct pre_tokenizer_step *step, char *bytes, size_t length);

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

    /* The word table stands for the model and the steps from this one on. 0 if it is not used. */
    size_t first_word_step;
    bool needs_origins; /* even if the request wants no offsets */
};

/* The state of one call. The caller zeroes `outputs`, and sets the rest. */
struct splitting {
    const struct pre_tokenizer *pre_tokenizer;
    struct scratch *scratch;
    const struct word_table *words; /* or NULL. Its words skip take_word(), and have no origins. */
    struct word_cache *cache;       /* or NULL: likewise, for the words that the table lacks */
    struct token_list *output;
    enum status (*take_word)(struct splitting *splitting, const struct text_piece *word);
    struct piece_builder outputs[MAX_STEPS];
};

/* `pre_tokenizer` starts zeroed, and needs pre_tokenizer_fini() even after a failure. */
MUST_CHECK enum status pre_tokenizer_load(struct tokenizer_loader *loader, const json_t *spec,
                                          struct pre_tokenizer *pre_tokenizer);
void pre_tokenizer_fini(struct pre_tokenizer *pre_tokenizer);

MUST_CHECK enum status pre_tokenizer_run(struct splitting *splitting,
                                         const struct text_piece *piece);

/* Runs only the steps that the word table stands for. They need no origins. */
MUST_CHECK enum status pre_tokenizer_run_word(struct splitting *splitting,
                                              const struct text_piece *word);

/* A word that those steps may turn into this spelling, written to `bytes`. Empty if it finds none.
 */
struct text pre_tokenizer_unspell(const struct pre_tokenizer *pre_tokenizer, struct text spelling,
                                  char bytes[MAX_UNSPELLED_BYTES]);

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

/* The inverse, for a character that stands for a byte. */
static inline uint8_t byte_level_byte(int32_t character)
{
    if (character <= 0x120)
        return (uint8_t)character;
    return character == 0x143 ? 0xAD : (uint8_t)(character - 0x121 + 0x7F);
}
