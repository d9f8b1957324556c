/* print.c: objects as text: Python's str(), repr() and json.dumps(), and HTML's escapes.
 *
 * The quotes, brackets and commas of an object from the conversation are literal too. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "formats/number.h"
#include "text/template/str.h"

/* Escapes */

static size_t escape_by_letter(int32_t character, const char *characters, const char *letters,
                               char *out)
{
    const char *found =
        character > 0 && character < ASCII_COUNT ? strchr(characters, character) : NULL;
    if (!found)
        return 0;

    out[0] = '\\';
    out[1] = letters[found - characters];
    return 2;
}

static size_t escape_json(struct jinja *jinja, struct text text, size_t position, int ensures_ascii,
                          char out[STR_REWRITE_BYTES])
{
    (void)jinja;
    int32_t character = utf8_at(text.bytes, position);
    if (character >= ' ' && character != '"' && character != '\\' &&
        (character <= '~' || !ensures_ascii))
        return 0;
    if (escape_by_letter(character, "\"\\\b\f\n\r\t", "\"\\bfnrt", out))
        return 2;
    if (character <= 0xFFFF)
        return (size_t)snprintf(out, STR_REWRITE_BYTES, "\\u%04x", (unsigned)character);

    unsigned offset = (unsigned)character - 0x10000;
    return (size_t)snprintf(out, STR_REWRITE_BYTES, "\\u%04x\\u%04x",
                            0xD800 + (offset >> 10 & 0x3FF), 0xDC00 + (offset & 0x3FF));
}

static bool is_printable(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    return character == ' ' ||
           (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

static size_t escape_python(struct jinja *jinja, struct text text, size_t position, int quote,
                            char out[STR_REWRITE_BYTES])
{
    (void)jinja;
    int32_t character = utf8_at(text.bytes, position);
    if (character != quote && character != '\\' && is_printable(character))
        return 0;
    if (escape_by_letter(character, "'\\\n\r\t", "'\\nrt", out))
        return 2;
    if (character <= 0xFF)
        return (size_t)snprintf(out, STR_REWRITE_BYTES, "\\x%02x", (unsigned)character);
    if (character <= 0xFFFF)
        return (size_t)snprintf(out, STR_REWRITE_BYTES, "\\u%04x", (unsigned)character);
    return (size_t)snprintf(out, STR_REWRITE_BYTES, "\\U%08x", (unsigned)character);
}

static size_t escape_html(struct jinja *jinja, struct text text, size_t position, int variant,
                          char out[STR_REWRITE_BYTES])
{
    static const char *const entities[ASCII_COUNT] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&#34;", ['\''] = "&#39;"};

    (void)jinja, (void)variant;
    int32_t character = utf8_at(text.bytes, position);
    const char *entity = character < ASCII_COUNT ? entities[character] : NULL;
    return entity ? (size_t)(stpcpy(out, entity) - out) : 0;
}

struct object object_html(struct jinja *jinja, struct object object)
{
    if (object.is_markup)
        return object;

    struct object markup = str_own("");
    str_append_rewritten(jinja, &markup, object_str(jinja, object), escape_html, 0);
    markup.is_markup = true;
    return markup;
}

/* Floats */

/* digits * 10^exponent */
struct short_decimal {
    uint64_t digits;
    int exponent;
};

static bool reads_back(struct short_decimal decimal, double value)
{
    char text[2 * NUMBER_MAX_BYTES];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", decimal.digits, decimal.exponent);
    return strtod(text, NULL) == value;
}

/* The fewest digits that read back as the value, perhaps with zeros after them. */
static struct short_decimal shortest_decimal(struct jinja *jinja, double value)
{
    for (int count = isnormal(value) ? DBL_DIG : 1;; count++) {
        jinja_spend(jinja, 100);
        char text[2 * NUMBER_MAX_BYTES];
        char *exponent;
        snprintf(text, sizeof text, "%#.*e", count - 1, value);
        text[1] = text[0]; /* in place of the point */
        struct short_decimal decimal = {.digits = strtoull(text + 1, &exponent, 10)};
        decimal.exponent = (int)strtol(exponent + 1, NULL, 10) - (count - 1);
        if (reads_back(decimal, value))
            return decimal;

        /* At a power of two, the numbers that round to the value reach further up than down. */
        decimal.digits++;
        if (reads_back(decimal, value))
            return decimal;
    }
}

static void format_finite(struct jinja *jinja, double value, char *out, size_t size_bytes)
{
    struct short_decimal decimal = shortest_decimal(jinja, fabs(value));
    for (; decimal.digits > 0 && decimal.digits % 10 == 0; decimal.digits /= 10)
        decimal.exponent++;

    char digits[NUMBER_MAX_BYTES];
    int count = snprintf(digits, sizeof digits, "%" PRIu64, decimal.digits);
    int point = count + decimal.exponent; /* how many digits precede it */
    const char *sign = signbit(value) ? "-" : "";
    const char *zeros = "0000000000000000";
    if (point > 16 || point < -3)
        snprintf(out, size_bytes, "%s%c%s%se%+03d", sign, digits[0], count > 1 ? "." : "",
                 digits + 1, point - 1);
    else if (point <= 0)
        snprintf(out, size_bytes, "%s0.%.*s%s", sign, -point, zeros, digits);
    else if (point >= count)
        snprintf(out, size_bytes, "%s%s%.*s.0", sign, digits, point - count, zeros);
    else
        snprintf(out, size_bytes, "%s%.*s.%s", sign, point, digits, digits + point);
}

/* repr() and JSON, which differ in their words, and not in their structure */

struct object_printer {
    struct jinja *jinja;
    struct object text;
    const struct dump_options *json; /* NULL for repr() */
    struct object comma, colon;      /* absent for the usual ones */
    struct object indent;            /* absent if all stays on one line */
    size_t level;
};

static void print_object(struct object_printer *printer, struct object object);

static void put(struct object_printer *printer, const char *text, struct object owner)
{
    str_append_text(printer->jinja, &printer->text, text_of(text), owner.is_literal);
}

static void put_separator(struct object_printer *printer, struct object chosen, const char *usual,
                          struct object owner)
{
    if (chosen.kind == OBJECT_STRING)
        str_append(printer->jinja, &printer->text, chosen);
    else
        put(printer, usual, owner);
}

static void break_line(struct object_printer *printer, struct object owner)
{
    if (printer->indent.kind == OBJECT_ABSENT)
        return;

    put(printer, "\n", owner);
    for (size_t i = 0; i < printer->level; i++)
        put_separator(printer, printer->indent, "", owner);
}

static void print_float(struct object_printer *printer, struct object number)
{
    char text[3 * NUMBER_MAX_BYTES];
    if (isnan(number.real)) {
        put(printer, printer->json ? "NaN" : "nan", number);
    } else if (isinf(number.real)) {
        put(printer, number.real < 0 ? "-" : "", number);
        put(printer, printer->json ? "Infinity" : "inf", number);
    } else {
        format_finite(printer->jinja, number.real, text, sizeof text);
        put(printer, text, number);
    }
}

static void print_string(struct object_printer *printer, struct object string)
{
    bool has_double_quotes = printer->json || (memchr(string.bytes, '\'', string.length) &&
                                               !memchr(string.bytes, '"', string.length));
    const char *quote = has_double_quotes ? "\"" : "'";
    put(printer, quote, string);
    if (printer->json)
        str_append_rewritten(printer->jinja, &printer->text, string, escape_json,
                             printer->json->ensures_ascii);
    else
        str_append_rewritten(printer->jinja, &printer->text, str_need(printer->jinja, string),
                             escape_python, *quote);
    put(printer, quote, string);
}

static void print_member(struct object_printer *printer, struct object dict, size_t index)
{
    struct object key = dict.dict->keys[index];
    const char *quote = printer->json && key.kind != OBJECT_STRING ? "\"" : "";
    put(printer, quote, key);
    print_object(printer, key);
    put(printer, quote, key);
    put_separator(printer, printer->colon, ": ", dict);
    print_object(printer, dict.dict->values[index]);
}

static void print_container(struct object_printer *printer, struct object container,
                            const char *opening, const char *closing)
{
    const uint32_t *order = NULL;
    if (container.kind == OBJECT_DICT && printer->json && printer->json->sorts_keys)
        order =
            objects_sort(printer->jinja, object_items(printer->jinja, container), objects_order);

    put(printer, opening, container);
    printer->level++;
    for (size_t i = 0; i < container.count; i++) {
        if (i > 0)
            put_separator(printer, printer->comma,
                          printer->indent.kind == OBJECT_ABSENT ? ", " : ",", container);
        break_line(printer, container);
        if (container.kind == OBJECT_DICT)
            print_member(printer, container, order ? order[i] : i);
        else
            print_object(printer, container.items[i]);
    }
    printer->level--;
    if (container.count > 0)
        break_line(printer, container);
    put(printer, closing, container);
}

static void print_object(struct object_printer *printer, struct object object)
{
    static const char *const booleans[2][2] = {{"False", "True"}, {"false", "true"}};

    bool is_json = printer->json != NULL;
    char digits[NUMBER_MAX_BYTES + 1] = "";
    jinja_descend(printer->jinja);
    if (object.kind == OBJECT_NONE) {
        put(printer, is_json ? "null" : "None", object);
    } else if (object.kind == OBJECT_BOOL) {
        put(printer, booleans[is_json][object.integer], object);
    } else if (object.kind == OBJECT_INTEGER) {
        digits[number_format_signed(digits, object.integer)] = '\0';
        put(printer, digits, object);
    } else if (object.kind == OBJECT_HUGE) {
        str_append_text(printer->jinja, &printer->text, object_text(object), object.is_literal);
    } else if (object.kind == OBJECT_FLOAT) {
        print_float(printer, object);
    } else if (object.kind == OBJECT_STRING) {
        print_string(printer, object);
    } else if (object.kind == OBJECT_DICT) {
        print_container(printer, object, "{", "}");
    } else if (object.kind == OBJECT_TUPLE && !is_json) {
        print_container(printer, object, "(", object.count == 1 ? ",)" : ")");
    } else if (object_is(object, ARRAY_KINDS)) {
        print_container(printer, object, "[", "]");
    } else if (object.kind == OBJECT_UNDEFINED && !is_json) {
        put(printer, "Undefined", object);
    } else {
        object_reject(printer->jinja, object,
                      is_json ? "something that JSON can hold" : "something to print");
    }
    jinja_ascend(printer->jinja);
}

struct object object_repr(struct jinja *jinja, struct object object)
{
    struct object_printer printer = {jinja, .text = str_own("")};
    print_object(&printer, object);
    return printer.text;
}

struct object object_str(struct jinja *jinja, struct object object)
{
    if (object.kind == OBJECT_STRING)
        return object;
    return object.kind == OBJECT_UNDEFINED ? str_own("") : object_repr(jinja, object);
}

struct object object_json(struct jinja *jinja, struct object object,
                          const struct dump_options *options)
{
    struct object_printer printer = {jinja, str_own(""), .json = options};
    if (options->indent.kind == OBJECT_STRING)
        printer.indent = str_need(jinja, options->indent);
    else if (object_is_given(options->indent))
        printer.indent = objects_combine(
            jinja, ARITHMETIC_MULTIPLY, str_make(text_of(" "), object.is_literal), options->indent);

    if (object_is_given(options->separators)) {
        struct object separators = object_items(jinja, options->separators);
        if (separators.count != 2)
            jinja_fail(jinja, "tojson takes two separators, not %u", separators.count);
        printer.comma = str_need(jinja, separators.items[0]);
        printer.colon = str_need(jinja, separators.items[1]);
    }
    print_object(&printer, object);
    return printer.text;
}
