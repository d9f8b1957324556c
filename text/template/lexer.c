#include "text/template/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "formats/number.h"
#include "text/template/str.h"

struct jinja_lexer {
    struct jinja *jinja;
    const char *begin, *at, *end; /* a NUL lies at the end */
    struct lexeme *lexemes;
    size_t count;
};

static void emit(struct jinja_lexer *lexer, enum lexeme_kind kind, struct object value)
{
    lexer->lexemes = jinja_grow(lexer->jinja, lexer->lexemes, lexer->count, sizeof *lexer->lexemes);
    lexer->lexemes[lexer->count++] = (struct lexeme){kind, lexer->jinja->line, value};
}

static void move_to(struct jinja_lexer *lexer, const char *place)
{
    for (; lexer->at < place; lexer->at++)
        lexer->jinja->line += *lexer->at == '\n';
}

static struct object string_between(const char *begin, const char *end)
{
    return str_make((struct text){begin, (size_t)(end - begin)}, false);
}

static bool starts_with(const char *at, const char *prefix)
{
    return strncmp(at, prefix, strlen(prefix)) == 0;
}

static const char *skip_spaces(const char *at)
{
    while (str_is_space(utf8_at(at, 0)))
        at += utf8_width(*at);
    return at;
}

/* Constants */

static const char *skip_digits(const char *at)
{
    while (isdigit((unsigned char)*at))
        at += at[1] == '_' && isdigit((unsigned char)at[2]) ? 2 : 1;
    return at;
}

static const char *skip_fraction_and_exponent(const char *at)
{
    if (at[0] == '.' && isdigit((unsigned char)at[1]))
        at = skip_digits(at + 1);
    if (at[0] != 'e' && at[0] != 'E')
        return at;

    const char *exponent = at + (at[1] == '+' || at[1] == '-' ? 2 : 1);
    return isdigit((unsigned char)*exponent) ? skip_digits(exponent) : at;
}

static void lex_number(struct jinja_lexer *lexer)
{
    bool is_index = lexer->at[-1] == '.'; /* as in rows.0.1 */
    const char *point = skip_digits(lexer->at);
    const char *end = is_index ? point : skip_fraction_and_exponent(point);

    char *numeral = JINJA_NEW(lexer->jinja, char, (size_t)(end - lexer->at) + 1);
    for (size_t length = 0; lexer->at < end; lexer->at++)
        if (*lexer->at != '_')
            numeral[length++] = *lexer->at;
    if (end > point) {
        emit(lexer, LEXEME_CONSTANT, object_float(strtod(numeral, NULL)));
        return;
    }

    errno = 0;
    int64_t integer = strtoll(numeral, NULL, 10);
    if (errno != 0 || (numeral[0] == '0' && integer != 0))
        jinja_refuse(lexer->jinja, "the number %.80s", numeral);
    emit(lexer, LEXEME_CONSTANT, object_integer(integer));
}

static int32_t read_code_point(struct jinja_lexer *lexer, const char **at, int digit_count)
{
    int64_t character = 0;
    for (int i = 0; i < digit_count; i++) {
        int digit = number_hex_digit(*(*at)++);
        if (digit < 0)
            jinja_fail(lexer->jinja, "an escape needs %d hexadecimal digits", digit_count);
        character = 16 * character + digit;
    }

    if (character > 0x10FFFF || (0xD800 <= character && character <= 0xDFFF))
        jinja_fail(lexer->jinja, "U+%04llX is not a character", (unsigned long long)character);
    return (int32_t)character;
}

/* Reads what follows a backslash. Returns how many bytes it wrote, which is never more than it
 * read. */
static size_t read_escape(struct jinja_lexer *lexer, const char **at, char *out)
{
    static const char letters[] = "\\'\"abfnrtv";
    static const char meanings[] = "\\'\"\a\b\f\n\r\t\v";

    char first = *(*at)++;
    const char *letter = first ? strchr(letters, first) : NULL;
    if (letter)
        return utf8_encode(meanings[letter - letters], out);
    if (first == '\n')
        return 0;
    if (first == 'x' || first == 'u' || first == 'U')
        return utf8_encode(read_code_point(lexer, at,
                                           first == 'x'   ? 2
                                           : first == 'u' ? 4
                                                          : 8),
                           out);
    if (first == 'N' || !utf8_is_ascii(first))
        jinja_refuse(lexer->jinja, "the escape \\%.*s", (int)utf8_width(first), *at - 1);

    if ('0' <= first && first <= '7') {
        int32_t character = first - '0';
        for (int i = 1; i < 3 && '0' <= **at && **at <= '7'; i++)
            character = 8 * character + (*(*at)++ - '0');
        return utf8_encode(character, out);
    }

    out[0] = '\\';
    out[1] = first;
    return 2;
}

static void lex_string(struct jinja_lexer *lexer)
{
    const char *end = lexer->at + 1;
    while (end < lexer->end && *end != *lexer->at)
        end += *end == '\\' ? 2 : 1;
    if (end >= lexer->end)
        jinja_fail(lexer->jinja, "a string is never closed");

    char *bytes = jinja_alloc(lexer->jinja, (size_t)(end - lexer->at), 1);
    char *out = bytes;
    for (const char *at = lexer->at + 1; at < end;) {
        char byte = *at++;
        if (byte == '\\')
            out += read_escape(lexer, &at, out);
        else
            *out++ = byte;
    }
    emit(lexer, LEXEME_CONSTANT, string_between(bytes, out));
    move_to(lexer, end + 1);
}

/* Tags */

static void lex_word(struct jinja_lexer *lexer)
{
    const char *begin = lexer->at;
    while (isalnum((unsigned char)*lexer->at) || *lexer->at == '_')
        lexer->at++;
    emit(lexer, LEXEME_NAME, string_between(begin, lexer->at));
}

/* Returns by how much it changes the number of open brackets. */
static int lex_symbol(struct jinja_lexer *lexer)
{
    const char *begin = lexer->at;
    if (is_among_words((struct text){begin, 2}, "// ** == != <= >="))
        lexer->at += 2;
    else if (*begin && strchr("+-/*%~[](){}<>=.:|,", *begin))
        lexer->at++;
    else
        jinja_fail(lexer->jinja, "unexpected character '%.*s'", (int)utf8_width(*begin), begin);

    emit(lexer, LEXEME_SYMBOL, string_between(begin, lexer->at));
    return (strchr("([{", *begin) != NULL) - (strchr(")]}", *begin) != NULL);
}

/* If the tag closes here, where the text goes on after it. Otherwise NULL. */
static const char *skip_closing(const char *at, const char *closing)
{
    bool is_block = closing[0] != '}';
    if (at[0] == '-' && starts_with(at + 1, closing))
        return skip_spaces(at + 3);
    if (at[0] == '+' && is_block && starts_with(at + 1, closing))
        return at + 3;
    if (starts_with(at, closing))
        return at + (is_block && at[2] == '\n' ? 3 : 2);
    return NULL;
}

static void lex_tag(struct jinja_lexer *lexer, const char *opening, const char *closing)
{
    emit(lexer, LEXEME_SYMBOL, str_own(opening));
    for (int open_brackets = 0;;) {
        move_to(lexer, skip_spaces(lexer->at));
        const char *after = open_brackets > 0 ? NULL : skip_closing(lexer->at, closing);
        if (after) {
            emit(lexer, LEXEME_SYMBOL, str_own(closing));
            move_to(lexer, after);
            return;
        }

        unsigned char first = (unsigned char)*lexer->at;
        if (lexer->at == lexer->end)
            jinja_fail(lexer->jinja, "expected '%s', but the template ends", closing);
        else if (isdigit(first))
            lex_number(lexer);
        else if (isalpha(first) || first == '_')
            lex_word(lexer);
        else if (first == '\'' || first == '"')
            lex_string(lexer);
        else
            open_brackets += lex_symbol(lexer);
    }
}

static void skip_comment(struct jinja_lexer *lexer)
{
    for (const char *at = lexer->at; at < lexer->end; at++) {
        const char *after = skip_closing(at, "#}");
        if (after) {
            move_to(lexer, after);
            return;
        }
    }
    jinja_fail(lexer->jinja, "a comment is never closed");
}

/* Text */

static const char *skip_opening(const char *tag)
{
    return tag + (tag[2] == '-' || tag[2] == '+' ? 3 : 2);
}

/* Emits the text up to a tag, less the white space that the tag strips. */
static void lex_data(struct jinja_lexer *lexer, const char *tag)
{
    struct object data = string_between(lexer->at, tag);
    struct object stripped = str_strip(lexer->jinja, data, object_none(), STR_RIGHT);
    if (tag < lexer->end && tag[2] == '-') {
        data = stripped;
    } else if (tag < lexer->end && tag[1] != '{' && tag[2] != '+') {
        const char *line = tag;
        while (line > lexer->at + stripped.length && line[-1] != '\n')
            line--;
        if (line == lexer->begin || line[-1] == '\n')
            data = string_between(lexer->at, line);
    }

    if (data.length > 0)
        emit(lexer, LEXEME_DATA, data);
    move_to(lexer, tag);
}

/* If the tag holds just this word, where the text goes on after it. Otherwise NULL. */
static const char *skip_bare_tag(const char *tag, const char *word)
{
    if (!starts_with(tag, "{%"))
        return NULL;

    const char *at = skip_spaces(skip_opening(tag));
    return starts_with(at, word) ? skip_closing(skip_spaces(at + strlen(word)), "%}") : NULL;
}

static void lex_raw(struct jinja_lexer *lexer, const char *body)
{
    /* The line break after {% raw %} is the only one that trim_blocks leaves. */
    bool keeps_break = starts_with(body - 3, "%}\n") && body[-4] != '-';
    move_to(lexer, keeps_break ? body - 1 : body);

    for (const char *tag = lexer->at; tag < lexer->end; tag++) {
        const char *after = skip_bare_tag(tag, "endraw");
        if (after) {
            lex_data(lexer, tag);
            move_to(lexer, after);
            return;
        }
    }
    jinja_fail(lexer->jinja, "a raw block is never closed");
}

static void lex_template(struct jinja_lexer *lexer)
{
    for (;;) {
        const char *tag = lexer->at;
        while (tag < lexer->end &&
               !(tag[0] == '{' && (tag[1] == '{' || tag[1] == '%' || tag[1] == '#')))
            tag++;
        lex_data(lexer, tag);
        if (tag == lexer->end)
            return;

        const char *raw_body = skip_bare_tag(tag, "raw");
        lexer->at = skip_opening(tag);
        if (raw_body)
            lex_raw(lexer, raw_body);
        else if (tag[1] == '#')
            skip_comment(lexer);
        else if (tag[1] == '{')
            lex_tag(lexer, "{{", "}}");
        else
            lex_tag(lexer, "{%", "%}");
    }
}

/* A copy in which every line ends with \n, but for the last. */
static struct text normalize_lines(struct jinja *jinja, struct text source)
{
    char *bytes = JINJA_NEW(jinja, char, source.length + 1);
    size_t length = 0;
    for (size_t i = 0; i < source.length; i++) {
        if (source.bytes[i] == '\r')
            bytes[length++] = '\n';
        else if (source.bytes[i] != '\n' || i == 0 || source.bytes[i - 1] != '\r')
            bytes[length++] = source.bytes[i];
    }

    if (length > 0 && bytes[length - 1] == '\n')
        bytes[--length] = '\0';
    return (struct text){bytes, length};
}

const struct lexeme *jinja_lex(struct jinja *jinja, struct text source)
{
    size_t valid_length = utf8_valid_length(source.bytes, source.length);
    if (valid_length < source.length)
        jinja_fail(jinja, "it is not valid UTF-8 at byte %zu", valid_length);

    struct text text = normalize_lines(jinja, source);
    struct jinja_lexer lexer = {jinja, text.bytes, text.bytes, .end = text.bytes + text.length};
    jinja->line = 1;
    lex_template(&lexer);
    emit(&lexer, LEXEME_END, str_own(""));
    return lexer.lexemes;
}
