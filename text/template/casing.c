/* casing.c: Python's lower(), upper(), capitalize() and title(). They follow Unicode's full case
 * mappings, where utf8proc has the simple ones, of one character for one. */
#include <utf8proc.h>

#include "text/template/str.h"
#include "text/tokenizer/unicode.h"

#define CAPITAL_SIGMA 0x03A3
#define FINAL_SIGMA 0x03C2

/* The most characters that one becomes in another case. */
#define MAX_RECASED 3

static bool is_cased(int32_t character)
{
    const int32_t feminine_ordinal = 0xAA;
    const int32_t masculine_ordinal = 0xBA;

    utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL ||
           category == UTF8PROC_CATEGORY_LT || character == feminine_ordinal ||
           character == masculine_ordinal || utf8proc_tolower(character) != character ||
           utf8proc_toupper(character) != character;
}

static bool is_case_ignorable(int32_t character)
{
    static const int32_t within_words[] = {'\'',   '.',    ':',    0x00B7, 0x0387, 0x055F,
                                           0x05F4, 0x2018, 0x2019, 0x2024, 0x2027, 0xFE13,
                                           0xFE52, 0xFE55, 0xFF07, 0xFF0E, 0xFF1A};
    for (size_t i = 0; i < COUNT_OF(within_words); i++)
        if (character == within_words[i])
            return true;

    utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
           category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
           category == UTF8PROC_CATEGORY_SK;
}

/* Whether a word goes on from `position`, towards either end of the text. */
static bool word_continues(struct jinja *jinja, struct text text, size_t position, size_t end)
{
    while (position != end) {
        jinja_spend(jinja, 2);
        int32_t character = (position < end ? utf8_next : utf8_previous)(text.bytes, &position);
        if (!is_case_ignorable(character))
            return is_cased(character);
    }
    return false;
}

static size_t to_lower(struct jinja *jinja, struct text text, size_t position, int32_t *out)
{
    size_t next = position;
    int32_t character = utf8_next(text.bytes, &next);
    if (character != CAPITAL_SIGMA || !word_continues(jinja, text, position, 0) ||
        word_continues(jinja, text, next, text.length))
        return unicode_lowercase(character, out);

    out[0] = FINAL_SIGMA;
    return 1;
}

/* A letter that has several capitals, as ß has SS, also folds to several letters. */
static size_t to_upper(int32_t character, int32_t *out)
{
    utf8proc_ssize_t count = 1;
    if (utf8proc_category(character) != UTF8PROC_CATEGORY_LU)
        count = utf8proc_decompose_char(character, out, MAX_RECASED, UTF8PROC_CASEFOLD, NULL);
    if (count <= 1 || count > MAX_RECASED) {
        out[0] = character;
        count = 1;
    }

    for (utf8proc_ssize_t i = 0; i < count; i++)
        out[i] = utf8proc_toupper(out[i]);
    return (size_t)count;
}

static size_t to_title(struct jinja *jinja, int32_t character, int32_t *out)
{
    if (to_upper(character, out) > 1)
        jinja_refuse(jinja, "the title case of U+%04X", (unsigned)character);
    out[0] = utf8proc_totitle(character);
    return 1;
}

static size_t recase(struct jinja *jinja, struct text text, size_t position, int casing,
                     char out[STR_REWRITE_BYTES])
{
    int32_t character = utf8_at(text.bytes, position);
    bool starts_word =
        position == 0 || (casing == CASING_TITLE && !is_cased(utf8_before(text.bytes, position)));

    int32_t recased[MAX_RECASED];
    size_t count;
    if (casing == CASING_UPPER)
        count = to_upper(character, recased);
    else if (casing != CASING_LOWER && starts_word)
        count = to_title(jinja, character, recased);
    else
        count = to_lower(jinja, text, position, recased);
    if (count == 1 && recased[0] == character)
        return 0;

    size_t length = 0;
    for (size_t i = 0; i < count; i++)
        length += utf8_encode(recased[i], out + length);
    return length;
}

struct object str_recase(struct jinja *jinja, struct object string, enum str_casing casing)
{
    struct object result = str_own("");
    jinja_spend(jinja, string.count);
    str_append_rewritten(jinja, &result, string, recase, (int)casing);
    result.is_markup = string.is_markup;
    return result;
}
