#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

#include "base/macros.h"

struct character_range {
    int32_t first, last;
};

/* Every punctuation mark, nonspacing mark and format character in these is newer than Unicode 8. */
static const struct character_range after_unicode_8[] = {
    {0x061D, 0x061D},   {0x07FD, 0x07FD},   {0x0890, 0x08E2},   {0x09FD, 0x09FE},
    {0x0A76, 0x0A76},   {0x0AFA, 0x0AFF},   {0x0B55, 0x0B55},   {0x0C04, 0x0C3C},
    {0x0C77, 0x0C77},   {0x0C84, 0x0C84},   {0x0D00, 0x0D00},   {0x0D3B, 0x0D3C},
    {0x0D81, 0x0D81},   {0x0EBA, 0x0EBA},   {0x0ECE, 0x0ECE},   {0x180F, 0x1886},
    {0x1ABF, 0x1ACE},   {0x1B7D, 0x1B7E},   {0x1DF6, 0x1DFB},   {0x2E43, 0x2E5D},
    {0xA82C, 0xA82C},   {0xA8C5, 0xA8C5},   {0xA8FF, 0xA8FF},   {0xA9BD, 0xA9BD},
    {0x10D24, 0x10F89}, {0x11070, 0x11074}, {0x110C2, 0x110CD}, {0x111C9, 0x111C9},
    {0x111CF, 0x111CF}, {0x1123E, 0x11241}, {0x1133B, 0x1133B}, {0x11438, 0x1145E},
    {0x11660, 0x1166C}, {0x116B9, 0x116B9}, {0x1182F, 0x11FFF}, {0x12FF1, 0x12FF2},
    {0x13430, 0x13455}, {0x16E97, 0x16F4F}, {0x16FE2, 0x16FE4}, {0x1CF00, 0x1CF46},
    {0x1E000, 0x1E4EF}, {0x1E944, 0x1E95F},
};

/* Every mark and every character that decomposes in these is newer than Unicode 9. */
static const struct character_range after_unicode_9[] = {
    {0x07FD, 0x07FD},   {0x0898, 0x08D3},   {0x09FE, 0x09FE},   {0x0AFA, 0x0AFF},
    {0x0B55, 0x0B55},   {0x0C04, 0x0C3C},   {0x0CF3, 0x0D00},   {0x0D3B, 0x0D3C},
    {0x0D81, 0x0D81},   {0x0EBA, 0x0EBA},   {0x0ECE, 0x0ECE},   {0x1715, 0x1715},
    {0x180F, 0x180F},   {0x1ABF, 0x1ACE},   {0x1CF7, 0x1CF7},   {0x1DF6, 0x1DFA},
    {0x32FF, 0x32FF},   {0xA7F2, 0xA7F4},   {0xA82C, 0xA82C},   {0xA8FF, 0xA8FF},
    {0xAB69, 0xAB69},   {0x10781, 0x107BA}, {0x10D24, 0x10F85}, {0x11070, 0x11074},
    {0x110C2, 0x110C2}, {0x11145, 0x11146}, {0x111C9, 0x111C9}, {0x111CE, 0x111CF},
    {0x11241, 0x11241}, {0x1133B, 0x1133B}, {0x1145E, 0x1145E}, {0x1182C, 0x11A99},
    {0x11D31, 0x11F42}, {0x13440, 0x13455}, {0x16F4F, 0x16F4F}, {0x16F7F, 0x16F87},
    {0x16FE4, 0x16FF1}, {0x1CF00, 0x1CF46}, {0x1E030, 0x1E4EF}, {0x1F16C, 0x1F16C},
    {0x1FBF0, 0x1FBF9},
};

/* The joiners, and the letters in circles and squares. */
static const struct character_range other_word_characters[] = {
    {0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189},
};

static const struct character_range ideographs[] = {
    {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},   {0x20000, 0x2A6DF},
    {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F},
};

static bool ranges_hold(const struct character_range *ranges, size_t count, int32_t character)
{
    if (character < ranges[0].first)
        return false;

    while (count > 1) {
        size_t half = count / 2;
        ranges += character >= ranges[half].first ? half : 0;
        count -= half;
    }
    return character <= ranges->last;
}

#define IN_RANGES(ranges, character) ranges_hold(ranges, COUNT_OF(ranges), character)

const uint8_t ascii_classes[ASCII_COUNT] = {
    [0x00 ... 0x08] = IS_CONTROL,
    ['\t'] = IS_WHITESPACE,
    ['\n'] = IS_WHITESPACE,
    ['\v' ... '\f'] = IS_WHITESPACE | IS_CONTROL,
    ['\r'] = IS_WHITESPACE,
    [0x0E ... 0x1F] = IS_CONTROL,
    [' '] = IS_WHITESPACE,
    ['!' ... '/'] = IS_PUNCTUATION,
    ['0' ... '9'] = IS_NUMBER | IS_WORD,
    [':' ... '@'] = IS_PUNCTUATION,
    ['A' ... 'Z'] = IS_LETTER | IS_WORD,
    ['[' ... '^'] = IS_PUNCTUATION,
    ['_'] = IS_PUNCTUATION | IS_WORD,
    ['`'] = IS_PUNCTUATION,
    ['a' ... 'z'] = IS_LETTER | IS_WORD,
    ['{' ... '~'] = IS_PUNCTUATION,
    [0x7F] = IS_CONTROL,
};

static const uint8_t category_classes[] = {
    [UTF8PROC_CATEGORY_LU... UTF8PROC_CATEGORY_LO] = IS_LETTER | IS_WORD,
    [UTF8PROC_CATEGORY_MN] = IS_MARK | IS_NONSPACING | IS_WORD,
    [UTF8PROC_CATEGORY_MC... UTF8PROC_CATEGORY_ME] = IS_MARK | IS_WORD,
    [UTF8PROC_CATEGORY_ND... UTF8PROC_CATEGORY_NL] = IS_NUMBER | IS_WORD,
    [UTF8PROC_CATEGORY_NO] = IS_NUMBER,
    [UTF8PROC_CATEGORY_PC] = IS_PUNCTUATION | IS_WORD,
    [UTF8PROC_CATEGORY_PD... UTF8PROC_CATEGORY_PO] = IS_PUNCTUATION,
    [UTF8PROC_CATEGORY_ZS... UTF8PROC_CATEGORY_ZP] = IS_WHITESPACE,
    [UTF8PROC_CATEGORY_CC... UTF8PROC_CATEGORY_CO] = IS_CONTROL,
};

/* Classes that the category does not give, most because it has changed since. */
static unsigned exceptional_classes(int32_t character)
{
    switch (character) {
    case 0x0085:
        return IS_WHITESPACE;
    case 0x166D:
    case 0x111C9:
        return IS_PUNCTUATION;
    case 0x1734:
        return IS_NONSPACING;
    case 0x1CF2:
    case 0x1CF3:
        return IS_MARK;
    default:
        return 0;
    }
}

unsigned unicode_wide_classes(int32_t character)
{
    const unsigned from_unicode_8 = IS_PUNCTUATION | IS_CONTROL | IS_NONSPACING;

    unsigned classes = category_classes[utf8proc_category(character)];
    if ((classes & from_unicode_8) && IN_RANGES(after_unicode_8, character))
        classes &= ~from_unicode_8;
    if ((classes & IS_MARK) && IN_RANGES(after_unicode_9, character))
        classes &= ~(unsigned)IS_MARK;
    if (!(classes & IS_WORD) && IN_RANGES(other_word_characters, character))
        classes |= IS_WORD;
    return classes | exceptional_classes(character);
}

size_t unicode_skip_whitespace_back(struct text text, size_t position, size_t limit)
{
    for (size_t previous = position; position > limit; position = previous)
        if (!unicode_is(utf8_previous(text.bytes, &previous), IS_WHITESPACE))
            break;
    return position;
}

bool unicode_is_ideograph(int32_t character)
{
    return IN_RANGES(ideographs, character);
}

size_t unicode_lowercase(int32_t character, int32_t *out)
{
    const int32_t dotted_capital_i = 0x0130;
    const int32_t dot_above = 0x0307;

    out[0] = utf8proc_tolower(character);
    if (character != dotted_capital_i)
        return 1;
    out[1] = dot_above;
    return 2;
}

size_t unicode_decompose(int32_t character, bool compatibility, int32_t *out)
{
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0);
    utf8proc_ssize_t count = utf8proc_decompose_char(character, out, MAX_EXPANSION, options, NULL);
    if (count >= 1 && count <= MAX_EXPANSION &&
        (out[0] == character || !IN_RANGES(after_unicode_9, character)))
        return (size_t)count;

    out[0] = character;
    return 1;
}

uint8_t unicode_combining_class(int32_t character)
{
    uint8_t combining_class = (uint8_t)utf8proc_get_property(character)->combining_class;
    return combining_class != 0 && IN_RANGES(after_unicode_9, character) ? 0 : combining_class;
}

int32_t unicode_compose(int32_t first, int32_t second)
{
    const int32_t first_combining_character = 0x0300;
    if (second < first_combining_character)
        return NO_CHARACTER;

    /* utf8proc lets a Hangul syllable swallow U+11A7, and stay the same. */
    int32_t pair[] = {first, second};
    bool composes = utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) == 1 &&
                    pair[0] != first && !IN_RANGES(after_unicode_9, pair[0]);
    return composes ? pair[0] : NO_CHARACTER;
}
