/* map.c: the functions of one or two strings, and between strings and numbers. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/macros.h"
#include "base/utf8.h"
#include "formats/number.h"
#include "kernels/reference/walk.h"
#include "kernels/strings/re2.h"
#include "kernels/strings/strings.h"

#define SHARP_S 0xDF

/* Room for the largest FP64 with no exponent. */
#define NUMERAL_MAX_BYTES 512

/* One element of each operand. */
struct string_operands {
    void *y;
    const void *a, *b;
};

static enum status concatenate(struct string_work *work, struct text a, struct text b,
                               struct text *y)
{
    void *bytes;
    TRY(work_take(work, a.length + b.length, &bytes));
    if (a.length > 0)
        memcpy(bytes, a.bytes, a.length);
    if (b.length > 0)
        memcpy((char *)bytes + a.length, b.bytes, b.length);
    *y = (struct text){bytes, a.length + b.length};
    return ST_OK;
}

/* One character for another, as towlower() and towupper() map them. */
static int32_t recase_character(const struct string_attrs *attrs, int32_t character)
{
    bool is_lower = attrs->function == STRING_LOWER;
    if (character < ASCII_COUNT) {
        int32_t first = is_lower ? 'A' : 'a';
        return character >= first && character < first + 26 ? character ^ ('a' - 'A') : character;
    }
    if (attrs->is_ascii || character == SHARP_S)
        return character;
    return is_lower ? utf8proc_tolower(character) : utf8proc_toupper(character);
}

size_t string_recase(const struct string_attrs *attrs, struct text text, char *bytes)
{
    size_t length = 0;
    for (size_t position = 0; position < text.length;) {
        char spare[UTF8_MAX_BYTES];
        int32_t character = recase_character(attrs, utf8_next(text.bytes, &position));
        length += utf8_encode(character, bytes ? bytes + length : spare);
    }
    return length;
}

static enum status recase(struct string_work *work, struct text text, struct text *y)
{
    const struct string_attrs *attrs = &work->call->attrs->string;
    TRY(work_require_utf8(work, text));

    void *bytes;
    TRY(work_take(work, string_recase(attrs, text, NULL), &bytes));
    *y = (struct text){bytes, string_recase(attrs, text, bytes)};
    return ST_OK;
}

static enum status matches(struct string_work *work, struct text text, uint8_t *y)
{
    struct text match = {0};
    if (utf8_valid_length(text.bytes, text.length) == text.length)
        TRY(re2_find(work, 0, text, 0, &match));
    *y = match.bytes != NULL;
    return ST_OK;
}

/* Floats get eight digits, as in ONNX Runtime, since a model may look the result up. */
static size_t write_numeral(char *numeral, const void *number, enum dtype dtype)
{
    if (dtype == DT_U64)
        return number_format_unsigned(numeral, *(const uint64_t *)number);
    if (!dtype_is_float(dtype))
        return number_format_signed(numeral, element_load_int(number, dtype, 0));

    double real = element_load_double(number, dtype, 0);
    if (isfinite(real))
        return (size_t)snprintf(numeral, NUMBER_MAX_BYTES, "%.8g", real);
    return (size_t)snprintf(numeral, NUMBER_MAX_BYTES, "%s",
                            isnan(real) ? "NaN"
                            : real < 0  ? "-INF"
                                        : "INF");
}

static enum status format(struct string_work *work, const void *number, struct text *y)
{
    char numeral[NUMBER_MAX_BYTES];
    size_t length = write_numeral(numeral, number, work->call->in[0].dtype);
    return concatenate(work, (struct text){numeral, length}, (struct text){0}, y);
}

static bool is_all_read(struct text numeral, const char *end)
{
    return end > numeral.bytes && end + strspn(end, " \t\r\n") == numeral.bytes + numeral.length;
}

/* The numeral ends with a NUL. A whole number does not pass through a float. */
static bool read_numeral(struct text numeral, void *y, enum dtype dtype)
{
    char *end;
    errno = 0;
    int64_t integer = dtype == DT_U64 ? (int64_t)strtoull(numeral.bytes, &end, 10)
                                      : strtoll(numeral.bytes, &end, 10);
    if (!dtype_is_float(dtype) && is_all_read(numeral, end)) {
        element_store_int(y, dtype, 0, integer);
        return errno == 0;
    }

    element_store_double(y, dtype, 0, strtod(numeral.bytes, &end));
    return is_all_read(numeral, end);
}

static enum status parse(struct string_work *work, struct text text, void *y)
{
    char numeral[NUMERAL_MAX_BYTES];
    size_t length = MIN(text.length, sizeof numeral - 1);
    if (length > 0)
        memcpy(numeral, text.bytes, length);
    numeral[length] = '\0';

    enum dtype dtype = work->call->out[0].dtype;
    if (length == text.length && read_numeral((struct text){numeral, length}, y, dtype))
        return ST_OK;
    return fail(&work->err, ST_INVALID, "'%.*s' is not a number that can be cast to %s",
                (int)utf8_valid_length(numeral, MIN(length, 60)), numeral, dtype_name(dtype));
}

static enum status apply(struct string_work *work, struct string_operands at)
{
    enum string_function function = work->call->attrs->string.function;
    if (function == STRING_FORMAT)
        return format(work, at.a, at.y);

    struct text a = *(const struct text *)at.a;
    struct text b = at.b ? *(const struct text *)at.b : (struct text){0};
    TRY(work_report(work, sizeof a + a.length + b.length));

    switch (function) {
    case STRING_EQUAL:
        *(uint8_t *)at.y = texts_equal(a, b);
        return ST_OK;
    case STRING_MATCHES:
        return matches(work, a, at.y);
    case STRING_LOWER:
    case STRING_UPPER:
        return recase(work, a, at.y);
    case STRING_PARSE:
        return parse(work, a, at.y);
    default:
        return concatenate(work, a, b, at.y);
    }
}

static enum status map_call(struct string_work *work)
{
    const struct call *call = work->call;
    const struct shape *shape = &call->out[0].shape;
    bool has_b = tensor_is_present(call_input(call, 1));
    struct tensor views[] = {call->out[0], tensor_broadcast(&call->in[0], shape),
                             tensor_broadcast(&call->in[has_b], shape)};

    struct walk walk;
    for (walk_elements(&walk, views, 3); walk.left > 0; walk_next(&walk)) {
        const struct row *row = walk.row;
        for (int64_t i = 0; i < walk.length; i++)
            TRY(apply(work,
                      (struct string_operands){row_address(&row[0], i), row_address(&row[1], i),
                                               has_b ? row_address(&row[2], i) : NULL}));
    }
    return ST_OK;
}

static enum status prepare(struct device *device, const struct call *signature, void **state,
                           struct error *err)
{
    (void)device;
    struct re2_set *patterns = NULL;
    if (signature->attrs->string.function == STRING_MATCHES)
        TRY(re2_compile(&signature->in[1], true, &patterns, err));
    *state = patterns;
    return ST_OK;
}

static enum status run(const struct launch *launch, struct error *err)
{
    (void)err;
    return work_on_calls(launch, map_call);
}

const struct kernel map_strings_kernel = {"map_strings", "host", .prepare = prepare,
                                          .release = re2_release, .run = run};
