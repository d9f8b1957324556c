#include "base/flags.h"

#include <stdint.h>
#include <string.h>
#include <strings.h>

#define NO_FLAG SIZE_MAX

struct flag_parser {
    const struct flag_syntax *syntax;
    char *const *words; /* those that are left */
    void *context;
};

static size_t find_name(const struct flag_syntax *syntax, const char *name, size_t length)
{
    size_t longer = NO_FLAG, longer_count = 0;
    for (size_t flag = 0; flag < syntax->flag_count; flag++) {
        const char *whole = syntax->form_of(flag).name;
        if (strncmp(whole, name, length) != 0)
            continue;
        if (whole[length] == '\0')
            return flag;
        longer = flag;
        longer_count++;
    }
    return syntax->is_like_getopt && longer_count == 1 ? longer : NO_FLAG;
}

static size_t find_letter(const struct flag_syntax *syntax, char letter)
{
    for (size_t flag = 0; flag < syntax->flag_count; flag++)
        if (syntax->form_of(flag).letter == letter)
            return flag;
    return NO_FLAG;
}

static bool is_value_of(const struct flag_syntax *syntax, struct flag_form form, const char *word)
{
    if (!word)
        return false;
    if (!form.placeholder)
        return form.may_have_value && *word != '-';
    return !syntax->refuses_flag_as_value || strncmp(word, "--", 2) != 0;
}

/* `value` is what the flag's own word holds, or NULL. */
static enum status take_flag(struct flag_parser *parser, size_t flag, const char *value,
                             struct error *err)
{
    struct flag_form form = parser->syntax->form_of(flag);
    if (!value && is_value_of(parser->syntax, form, *parser->words))
        value = *parser->words++;

    if (!value && form.placeholder)
        return fail(err, ST_INVALID, "--%s needs a value: %s", form.name, form.placeholder);
    if (value && !form.placeholder && !form.may_have_value)
        return fail(err, ST_INVALID, "--%s takes no value", form.name);
    return parser->syntax->take_flag(parser->context, flag, value, err);
}

static enum status refuse(const struct flag_parser *parser, const char *word, char letter,
                          struct error *err)
{
    parser->syntax->word_unknown(word, letter, err);
    return ST_INVALID;
}

static enum status read_name(struct flag_parser *parser, const char *word, struct error *err)
{
    const char *name = word + strspn(word, "-");
    size_t length = strcspn(name, "=");
    size_t flag = name == word + 2 ? find_name(parser->syntax, name, length) : NO_FLAG;
    if (flag == NO_FLAG)
        return refuse(parser, word, 0, err);
    return take_flag(parser, flag, name[length] ? name + length + 1 : NULL, err);
}

static enum status read_letters(struct flag_parser *parser, const char *word, struct error *err)
{
    for (const char *at = word + 1; *at; at++) {
        size_t flag = find_letter(parser->syntax, *at);
        if (flag == NO_FLAG)
            return refuse(parser, word, *at, err);
        if (parser->syntax->form_of(flag).placeholder)
            return take_flag(parser, flag, at[1] ? at + 1 : NULL, err);
        TRY(take_flag(parser, flag, NULL, err));
    }
    return ST_OK;
}

enum status flags_parse(const struct flag_syntax *syntax, char *const *words, void *context,
                        struct error *err)
{
    struct flag_parser parser = {syntax, words, context};
    bool have_flags_ended = false;
    while (*parser.words) {
        const char *word = *parser.words++;
        if (have_flags_ended || *word != '-' || (syntax->is_like_getopt && !word[1]))
            TRY(syntax->take_operand(context, word, err));
        else if (syntax->is_like_getopt && strcmp(word, "--") == 0)
            have_flags_ended = true;
        else if (word[1] == '-' || !word[1])
            TRY(read_name(&parser, word, err));
        else
            TRY(read_letters(&parser, word, err));
    }
    return ST_OK;
}

enum status choice_parse(const char *words, const char *text, unsigned *choice, struct error *err)
{
    *choice = 0;
    for (const char *word = words; *word; ++*choice) {
        size_t length = strcspn(word, "|");
        if (strlen(text) == length && strncasecmp(text, word, length) == 0)
            return ST_OK;
        word += length + (word[length] == '|');
    }
    return fail(err, ST_INVALID, "expected %s, found '%s'", words, text);
}
