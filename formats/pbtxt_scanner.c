#include "formats/pbtxt_scanner.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"

static const char *skip_blanks(const char *at)
{
    for (;;) {
        at += strspn(at, " \t\r\n\f\v");
        if (*at != '#')
            return at;
        at += strcspn(at, "\r\n");
    }
}

static bool is_quote(char character)
{
    return character == '"' || character == '\'';
}

static bool is_in_word(char character)
{
    return isalnum((unsigned char)character) || (character && strchr("_.+-", character));
}

/* Reads up to `most` digits, and gives -1 if there are fewer than `least`. */
static int32_t take_digits(const char **at, int base, size_t least, size_t most)
{
    char digits[8] = "";
    size_t count = 0;
    while (count < most &&
           (base == 16 ? isxdigit((unsigned char)**at) : **at >= '0' && **at <= '7'))
        digits[count++] = *(*at)++;
    return count < least ? -1 : (int32_t)strtol(digits, NULL, base);
}

/* After "\u". JSON spells a character past U+FFFF as two halves. */
static int32_t take_character(const char **at)
{
    int32_t high = take_digits(at, 16, 4, 4);
    if (high >> 10 != 0xD800 >> 10 || strncmp(*at, "\\u", 2) != 0)
        return high;

    *at += 2;
    int32_t low = take_digits(at, 16, 4, 4);
    return low >> 10 == 0xDC00 >> 10 ? 0x10000 + (high % 1024 << 10) + low % 1024 : -1;
}

/* After a backslash. Returns how many bytes it wrote: none for a mistake or a NUL. */
static size_t unescape(const char **at, char *out)
{
    static const char letters[] = "abfnrtv\\'\"?/", meanings[] = "\a\b\f\n\r\t\v\\'\"?/";
    if (isdigit((unsigned char)**at) || **at == 'x') {
        bool is_hex = **at == 'x';
        *at += is_hex;
        int32_t byte = is_hex ? take_digits(at, 16, 1, 2) : take_digits(at, 8, 1, 3);
        *out = (char)byte;
        return byte > 0 && byte <= UINT8_MAX;
    }

    char letter = **at;
    *at += letter != '\0';
    if (letter == 'u') {
        int32_t character = take_character(at);
        return character > 0 ? utf8_encode(character, out) : 0;
    }

    const char *found = letter ? strchr(letters, letter) : NULL;
    if (found)
        *out = meanings[found - letters];
    return found != NULL;
}

/* Moves past the strings that stand together, and writes them to `out` unless that is NULL. */
static enum status walk_strings(struct scanner *scanner, char *out, size_t *length,
                                struct error *err)
{
    *length = 0;
    for (const char *at = scanner->start; is_quote(*at); at = skip_blanks(scanner->at = at + 1)) {
        for (char quote = *at++; *at != quote;) {
            if (*at == '\0' || *at == '\n')
                return fail(err, ST_INVALID, "a string has no closing quote");

            char bytes[UTF8_MAX_BYTES] = {*at++};
            size_t count = bytes[0] == '\\' ? unescape(&at, bytes) : 1;
            if (count == 0)
                return fail(err, ST_INVALID, "a string has a bad escape; write a backslash twice");
            if (out)
                memcpy(out + *length, bytes, count);
            *length += count;
        }
    }
    return ST_OK;
}

static enum status read_string(struct scanner *scanner, struct error *err)
{
    size_t length;
    TRY(walk_strings(scanner, NULL, &length, err));
    char *text = ARENA_NEW(scanner->arena, char, length + 1);
    if (!text)
        return arena_fail(scanner->arena, err);

    TRY(walk_strings(scanner, text, &length, err));
    if (utf8_valid_length(text, length) < length)
        return fail(err, ST_INVALID, "a string is not UTF-8; save the file as UTF-8");
    scanner->kind = SYMBOL_STRING;
    scanner->text = text;
    return ST_OK;
}

enum status scanner_advance(struct scanner *scanner, struct error *err)
{
    const char *at = scanner->start = skip_blanks(scanner->at);
    if (is_quote(*at))
        return read_string(scanner, err);

    if (at == scanner->end) {
        scanner->kind = SYMBOL_END;
    } else if (is_in_word(*at)) {
        scanner->kind = SYMBOL_WORD;
        while (is_in_word(*at))
            at++;
    } else if (ispunct((unsigned char)*at)) {
        scanner->kind = SYMBOL_MARK;
        at++;
    } else {
        return fail(err, ST_INVALID,
                    "unexpected byte 0x%02X; outside strings, use plain ASCII quotes and spaces",
                    (unsigned char)*at);
    }

    scanner->at = at;
    scanner->text = arena_strndup(scanner->arena, scanner->start, (size_t)(at - scanner->start));
    return scanner->text ? ST_OK : arena_fail(scanner->arena, err);
}

enum status scanner_expected(const struct scanner *scanner, const char *what, struct error *err)
{
    if (scanner->kind == SYMBOL_END)
        return fail(err, ST_INVALID, "expected %s, found the end", what);
    return fail(err, ST_INVALID, "expected %s, found '%.60s'", what, scanner->text);
}
