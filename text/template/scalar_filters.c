/* scalar_filters.c: the filters that take their value as a whole. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "text/template/builtins.h"
#include "text/template/str.h"

static struct object given_or(struct object argument, struct object usual)
{
    return argument.kind == OBJECT_ABSENT ? usual : argument;
}

static struct object filter_default(struct jinja *jinja, const struct jinja_call *call)
{
    (void)jinja;
    bool is_lacking = call->self.kind == OBJECT_UNDEFINED ||
                      (object_is_true(call->at[1]) && !object_is_true(call->self));
    return is_lacking ? given_or(call->at[0], str_own("")) : call->self;
}

/* Text */

static struct object filter_string(struct jinja *jinja, const struct jinja_call *call)
{
    return object_str(jinja, call->self);
}

static struct object filter_safe(struct jinja *jinja, const struct jinja_call *call)
{
    struct object string = object_str(jinja, call->self);
    string.is_markup = true;
    return string;
}

static struct object filter_escape(struct jinja *jinja, const struct jinja_call *call)
{
    return object_html(jinja, call->self);
}

static struct object filter_tojson(struct jinja *jinja, const struct jinja_call *call)
{
    struct dump_options options = {
        .ensures_ascii = object_is_true(call->at[0]),
        .indent = call->at[1],
        .separators = call->at[2],
        .sorts_keys = object_is_true(call->at[3]),
    };
    return object_json(jinja, call->self, &options);
}

static struct object filter_trim(struct jinja *jinja, const struct jinja_call *call)
{
    return str_strip(jinja, object_str(jinja, call->self), call->at[0], STR_BOTH);
}

static struct object filter_recase(struct jinja *jinja, const struct jinja_call *call)
{
    return str_recase(jinja, object_str(jinja, call->self), (enum str_casing)call->variant);
}

static bool parts_words(int32_t character)
{
    return str_is_space(character) ||
           (character > 0 && character < ASCII_COUNT && strchr("-({[<", character));
}

/* Unlike Python's title(), this starts no word after an apostrophe or a digit. */
static struct object filter_title(struct jinja *jinja, const struct jinja_call *call)
{
    struct object string = object_str(jinja, call->self);
    struct object title = str_own("");
    for (size_t begin = 0, end = 0; begin < string.length; begin = end) {
        bool is_word = !parts_words(utf8_next(string.bytes, &end));
        size_t second = end;
        while (is_word && end < string.length && !parts_words(utf8_at(string.bytes, end)))
            utf8_next(string.bytes, &end);

        struct object initial = str_part(jinja, string, begin, second);
        struct object rest = str_part(jinja, string, second, end);
        str_append(jinja, &title, str_recase(jinja, initial, CASING_UPPER));
        str_append(jinja, &title, str_recase(jinja, rest, CASING_LOWER));
    }
    return title;
}

static struct object filter_replace(struct jinja *jinja, const struct jinja_call *call)
{
    int64_t limit = object_is_given(call->at[2]) ? object_need_integer(jinja, call->at[2]) : -1;
    return str_replace(jinja, object_str(jinja, call->self), object_str(jinja, call->at[0]),
                       object_str(jinja, call->at[1]), limit);
}

static struct object filter_format(struct jinja *jinja, const struct jinja_call *call)
{
    if (call->rest.named_count > 0)
        jinja_refuse(jinja, "the filter 'format' with %s", "named values");
    return str_format_percent(jinja, object_str(jinja, call->self), call->rest.positional);
}

static struct object filter_indent(struct jinja *jinja, const struct jinja_call *call)
{
    struct object indent = given_or(call->at[0], object_integer(4));
    if (indent.kind != OBJECT_STRING)
        indent = objects_combine(jinja, ARITHMETIC_MULTIPLY, str_own(" "), indent);
    str_need(jinja, indent);

    struct object string = str_join(jinja, str_need(jinja, call->self), str_own("\n"));
    struct object result = str_own("");
    for (size_t begin = 0, next = 0; begin < string.length; begin = next) {
        size_t end = str_line_end(jinja, string, &next);
        if (begin == 0 ? object_is_true(call->at[1]) : end > begin || object_is_true(call->at[2]))
            str_append(jinja, &result, indent);
        str_append(jinja, &result, str_part(jinja, string, begin, end));
        if (next < string.length)
            str_append_text(jinja, &result, text_of("\n"), store_is_literal(str_span(string), end));
    }
    return result;
}

/* Numbers */

static struct object filter_abs(struct jinja *jinja, const struct jinja_call *call)
{
    return object_signed(jinja, call->self, signbit(object_need_real(jinja, call->self)) ? -1 : 1);
}

/* The string as strtod() wants it, or NULL if it cannot be a number for Python. */
static const char *numeral_of(struct jinja *jinja, struct object string)
{
    string = str_strip(jinja, string, object_none(), STR_BOTH);
    jinja_spend(jinja, string.length);

    bool is_plain = true; /* Python also takes underscores, and the digits of any script */
    for (size_t at = 0; at < string.length;) {
        int32_t character = utf8_next(string.bytes, &at);
        if (character == 0 || character >= ASCII_COUNT ||
            !strchr("0123456789+-.eEinfatyINFATY", character)) {
            if (character != '_' && utf8proc_category(character) != UTF8PROC_CATEGORY_ND)
                return NULL;
            is_plain = false;
        }
    }
    if (!is_plain)
        jinja_refuse(jinja, "reading '%.*s' as a number", QUOTED(object_text(string)));
    return memcpy(JINJA_NEW(jinja, char, string.length + 1), string.bytes, string.length);
}

/* An integer or a float, or else absent. */
static struct object read_number(struct jinja *jinja, struct object string, bool prefers_integer)
{
    const char *numeral = numeral_of(jinja, string);
    if (!numeral || !*numeral)
        return (struct object){0};

    char *end;
    errno = 0;
    struct object number = object_integer(strtoll(numeral, &end, 10));
    if (!prefers_integer || *end || errno != 0)
        number = object_float(strtod(numeral, &end));
    number.is_literal = str_has_literal(string);
    return *end ? (struct object){0} : number;
}

/* The variant is the kind that is wanted. */
static struct object filter_number(struct jinja *jinja, const struct jinja_call *call)
{
    bool wants_integer = call->variant == OBJECT_INTEGER;
    struct object number = call->self;
    if (object_is(number, KIND(UNDEFINED) | KIND(HUGE)))
        object_reject(jinja, number, "a number");
    if (number.kind == OBJECT_STRING)
        number = read_number(jinja, number, wants_integer);
    if (!object_is(number, NUMBER_KINDS) ||
        (wants_integer && isnan(object_need_real(jinja, number))))
        return given_or(call->at[0], wants_integer ? object_integer(0) : object_float(0));

    double real = object_need_real(jinja, number);
    if (wants_integer && number.kind == OBJECT_FLOAT && fabs(real) >= 0x1p63)
        jinja_refuse(jinja, "an integer beyond %d bits", 64);

    struct object result = object_float(real);
    if (wants_integer)
        result = object_integer(number.kind == OBJECT_FLOAT ? (int64_t)real : number.integer);
    result.is_literal = number.is_literal;
    return result;
}

const struct jinja_builtin jinja_scalar_filters[] = {
    {"abs", .call = filter_abs},
    {"capitalize", filter_recase, .variant = CASING_CAPITALIZE},
    {"d", filter_default, .parameters = {"default_value", "boolean"}},
    {"default", filter_default, .parameters = {"default_value", "boolean"}},
    {"e", .call = filter_escape},
    {"escape", .call = filter_escape},
    {"float", filter_number, {"default"}, .variant = OBJECT_FLOAT},
    {"format", filter_format, .takes_rest = true},
    {"indent", filter_indent, .parameters = {"width", "first", "blank"}},
    {"int", filter_number, {"default"}, .variant = OBJECT_INTEGER},
    {"lower", filter_recase, .variant = CASING_LOWER},
    {"replace", filter_replace, {"old", "new", "count"}, .required_count = 2},
    {"safe", .call = filter_safe},
    {"string", .call = filter_string},
    {"title", .call = filter_title},
    {"tojson", filter_tojson, .parameters = {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", filter_trim, .parameters = {"chars"}},
    {"upper", filter_recase, .variant = CASING_UPPER},
    {0},
};
