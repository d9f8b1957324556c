/* unicode.h: what the `tokenizers` library believes about a character.
 *
 * Its parts were built from different versions of Unicode, and models were trained on the result.
 * So the facts come from utf8proc, less what those versions did not know yet. */
#pragma once

#include "base/utf8.h"
#include "text/tokenizer/tokenizer.h"

#define NO_CHARACTER (-1)

enum character_class {
    IS_WHITESPACE = 1 << 0,
    IS_LETTER = 1 << 1,
    IS_NUMBER = 1 << 2,
    IS_WORD = 1 << 3,        /* \w */
    IS_PUNCTUATION = 1 << 4, /* of Unicode 8, and every ASCII symbol */
    IS_CONTROL = 1 << 5,     /* a control, format or private character of Unicode 8 */
    IS_NONSPACING = 1 << 6,  /* a nonspacing mark of Unicode 8 */
    IS_MARK = 1 << 7,        /* any mark of Unicode 9 */
};

extern const uint8_t ascii_classes[ASCII_COUNT];
unsigned unicode_wide_classes(int32_t character);

static inline unsigned unicode_classes(int32_t character)
{
    return character < ASCII_COUNT ? ascii_classes[character] : unicode_wide_classes(character);
}

/* Whether it is in any of the classes. */
static inline bool unicode_is(int32_t character, unsigned classes)
{
    return (unicode_classes(character) & classes) != 0;
}

/* From `position`, the end of the run of characters whose classes, under `mask`, are `wanted`. */
static inline size_t unicode_skip(struct text text, size_t position, unsigned mask, unsigned wanted)
{
    if (((IS_LETTER | IS_WORD) & mask) == wanted)
        position = utf8_skip_ascii_letters(text.bytes, text.length, position);
    for (size_t next = position; position < text.length; position = next)
        if ((unicode_classes(utf8_next(text.bytes, &next)) & mask) != wanted)
            break;
    return position;
}

static inline size_t unicode_skip_whitespace(struct text text, size_t position)
{
    return unicode_skip(text, position, IS_WHITESPACE, IS_WHITESPACE);
}

/* The start of the whitespace that ends at `position`, but not before `limit`. */
size_t unicode_skip_whitespace_back(struct text text, size_t position, size_t limit);

/* The ideographs that BERT takes for words of their own. */
bool unicode_is_ideograph(int32_t character);

/* The most characters that one becomes, here or in a normalizer's map. */
#define MAX_EXPANSION 18

/* These two write the characters that it becomes, and return how many. */
size_t unicode_lowercase(int32_t character, int32_t *out);
size_t unicode_decompose(int32_t character, bool compatibility, int32_t *out);

uint8_t unicode_combining_class(int32_t character);

/* The canonical composition, or NO_CHARACTER. */
int32_t unicode_compose(int32_t first, int32_t second);
