#include "formats/json/reader.h"

#include <string.h>

#include "base/macros.h"
#include "base/utf8.h"
#include "formats/base64.h"

#define QUOTED_BYTES ((size_t)24)

static void skip_space(struct json_reader *reader)
{
    const char *at = reader->at;
    while (at < reader->end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t'))
        at++;
    reader->at = at;
}

/* The next byte that is not white space, or NUL at the end. */
static char peek(struct json_reader *reader)
{
    skip_space(reader);
    return (char)(reader->at < reader->end ? *reader->at : '\0');
}

static bool take(struct json_reader *reader, char byte)
{
    if (peek(reader) != byte)
        return false;
    reader->at++;
    return true;
}

static bool take_word(struct json_reader *reader, const char *word)
{
    size_t length = strlen(word);
    if (length > (size_t)(reader->end - reader->at) || memcmp(reader->at, word, length) != 0)
        return false;
    reader->at += length;
    return true;
}

struct json_reader json_reader_make(const char *text, size_t length, int max_depth,
                                    struct arena *arena, struct error *err)
{
    struct json_reader reader = {text, text, text + length, 0, max_depth, arena, err, NULL};
    take_word(&reader, "\xef\xbb\xbf");
    return reader;
}

static bool is_utf16(const struct json_reader *reader)
{
    const char *text = reader->begin;
    return reader->end - text >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 ||
                                       memcmp(text, "\xfe\xff", 2) == 0 || !text[0] != !text[1]);
}

enum status json_expected(struct json_reader *reader, const char *what)
{
    struct error *err = reader->err;
    error_set(err, "expected %s at byte %zu of the JSON, found ", what, json_offset(reader));

    size_t left = (size_t)(reader->end - reader->at);
    if (left == 0)
        error_append(err, "its end");
    else if (is_utf16(reader))
        error_append(err, "what looks like UTF-16; send UTF-8");
    else if ((unsigned char)*reader->at < ' ' || utf8_valid_width(reader->at, reader->end) == 0)
        error_append(err, "the byte 0x%02x", (unsigned char)*reader->at);
    else
        error_append(err, "'%.*s'", (int)MIN(left, QUOTED_BYTES), reader->at);
    return ST_INVALID;
}

enum json_kind json_peek(struct json_reader *reader)
{
    static const unsigned char kinds[256] = {
        ['n'] = JSON_KIND_NULL,   ['t'] = JSON_KIND_BOOL,  ['f'] = JSON_KIND_BOOL,
        ['"'] = JSON_KIND_STRING, ['['] = JSON_KIND_ARRAY, ['{'] = JSON_KIND_OBJECT,
    };
    return kinds[(unsigned char)peek(reader)];
}

enum json_kind json_peek_element(const struct json_reader *reader)
{
    struct json_reader inside = *reader;
    take(&inside, '[');
    return peek(&inside) == ']' ? JSON_KIND_NULL : json_peek(&inside);
}

static bool take_null(struct json_reader *reader)
{
    return peek(reader) == 'n' && take_word(reader, "null");
}

enum status json_read_bool(struct json_reader *reader, bool *out)
{
    skip_space(reader);
    *out = take_word(reader, "true");
    return *out || take_word(reader, "false") ? ST_OK : json_expected(reader, "true or false");
}

enum status json_read_number(struct json_reader *reader, struct number *out)
{
    skip_space(reader);
    if (!number_scan(reader->at, reader->end, out))
        return json_expected(reader, "a number");

    reader->at += out->length;
    return ST_OK;
}

enum status json_read_element(struct json_reader *reader, void *array, enum dtype dtype,
                              int64_t index)
{
    struct number number;
    TRY(json_read_number(reader, &number));
    if (number_store(&number, array, dtype, index))
        return ST_OK;

    return fail(reader->err, ST_INVALID, "%.*s%s at byte %zu of the JSON does not fit in %s",
                (int)MIN(number.length, QUOTED_BYTES), number.text,
                number.length > QUOTED_BYTES ? "..." : "", json_offset(reader) - number.length,
                dtype_name(dtype));
}

/* Consumes \uXXXX. */
static bool take_code_unit(struct json_reader *reader, uint32_t *out)
{
    if (reader->end - reader->at < 6 || !take_word(reader, "\\u"))
        return false;

    *out = 0;
    for (int i = 0; i < 4; i++) {
        int digit = number_hex_digit(*reader->at++);
        if (digit < 0)
            return false;
        *out = *out << 4 | (uint32_t)digit;
    }
    return true;
}

static bool take_escape(struct json_reader *reader, uint32_t *code_point)
{
    static const unsigned char escapes[256] = {
        ['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
        ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t',
    };
    *code_point = reader->end - reader->at >= 2 ? escapes[(unsigned char)reader->at[1]] : 0;
    if (*code_point != 0) {
        reader->at += 2;
        return true;
    }

    if (!take_code_unit(reader, code_point))
        return false;
    if (*code_point < 0xd800 || *code_point > 0xdfff)
        return true;

    uint32_t low;
    if (*code_point > 0xdbff || !take_code_unit(reader, &low) || low < 0xdc00 || low > 0xdfff)
        return false;
    *code_point = 0x10000 + ((*code_point - 0xd800) << 10) + (low - 0xdc00);
    return true;
}

static bool is_surrogate_escape(const struct json_reader *reader)
{
    struct json_reader copy = *reader;
    uint32_t unit;
    return take_code_unit(&copy, &unit) && unit >= 0xd800 && unit <= 0xdfff;
}

/* Checks a string, and leaves the reader after it. */
static enum status skip_string(struct json_reader *reader)
{
    if (!take(reader, '"'))
        return json_expected(reader, "a string");

    for (;;) {
        const char *at = reader->at;
        if (at == reader->end || (unsigned char)*at < ' ')
            return json_expected(reader, "the rest of a string");

        if (*at == '\\') {
            uint32_t code_point;
            if (take_escape(reader, &code_point))
                continue;
            reader->at = at;
            return json_expected(reader, is_surrogate_escape(reader)
                                             ? "a valid escape, not a lone surrogate,"
                                             : "a valid escape");
        }

        size_t length = (unsigned char)*at < 0x80 ? 1 : utf8_valid_width(at, reader->end);
        if (length == 0)
            return json_expected(reader, "UTF-8");
        reader->at += length;
        if (*at == '"')
            return ST_OK;
    }
}

enum status json_read_text(struct json_reader *reader, struct text *out)
{
    skip_space(reader);
    struct json_reader inside = *reader;
    TRY(skip_string(reader));

    inside.at++;
    *out = (struct text){inside.at, (size_t)(reader->at - 1 - inside.at)};
    if (!memchr(out->bytes, '\\', out->length))
        return ST_OK;

    /* No escape is shorter than what it stands for. */
    char *bytes = arena_alloc(reader->arena, out->length);
    if (!bytes)
        return arena_fail(reader->arena, reader->err);

    size_t length = 0;
    while (*inside.at != '"') {
        uint32_t code_point;
        if (*inside.at == '\\' && take_escape(&inside, &code_point))
            length += utf8_encode((int32_t)code_point, bytes + length);
        else
            bytes[length++] = *inside.at++;
    }
    *out = (struct text){bytes, length};
    return ST_OK;
}

enum status json_read_base64(struct json_reader *reader, struct text *out)
{
    struct text text;
    TRY(json_read_text(reader, &text));

    enum status status = base64_decode(text, reader->arena, out, reader->err);
    if (status == ST_INVALID)
        error_set(reader->err, "the string before byte %zu is not base64", json_offset(reader));
    return status;
}

enum status json_read_string(struct json_reader *reader, const char **out)
{
    struct text text;
    TRY(json_read_text(reader, &text));
    if (memchr(text.bytes, '\0', text.length))
        return fail(reader->err, ST_INVALID, "a string holds \\u0000 before byte %zu of the JSON",
                    json_offset(reader));

    *out = arena_strndup(reader->arena, text.bytes, text.length);
    return *out ? ST_OK : arena_fail(reader->arena, reader->err);
}

struct brackets {
    char open, close;
    const char *name, *separator;
};

static enum status read_list(struct json_reader *reader, const struct brackets *brackets,
                             json_value_fn *read, void *target)
{
    if (!take(reader, brackets->open))
        return json_expected(reader, brackets->name);
    if (++reader->depth > reader->max_depth)
        return fail(reader->err, ST_INVALID,
                    "the JSON nests deeper at byte %zu than the limit of %d (--max-json-depth)",
                    json_offset(reader) - 1, reader->max_depth);

    if (!take(reader, brackets->close)) {
        do
            TRY(read(reader, target));
        while (take(reader, ','));

        if (!take(reader, brackets->close))
            return json_expected(reader, brackets->separator);
    }
    reader->depth--;
    return ST_OK;
}

enum status json_read_array(struct json_reader *reader, json_value_fn *read, void *target)
{
    static const struct brackets square = {'[', ']', "an array", "',' or ']'"};
    return read_list(reader, &square, read, target);
}

static const struct brackets curly = {'{', '}', "an object", "',' or '}'"};

static enum status read_colon(struct json_reader *reader)
{
    return take(reader, ':') ? ST_OK : json_expected(reader, "':'");
}

enum status json_read_members(struct json_reader *reader, json_value_fn *read, void *target)
{
    return read_list(reader, &curly, read, target);
}

enum status json_read_key(struct json_reader *reader, const char **out)
{
    TRY(json_read_string(reader, out));
    return read_colon(reader);
}

struct members {
    json_member_fn *read;
    void *target;
};

static enum status read_member(struct json_reader *reader, void *target)
{
    const struct members *members = target;
    const char *key = NULL;
    TRY(json_read_key(reader, &key));
    return take_null(reader) ? ST_OK : members->read(reader, key, members->target);
}

enum status json_read_object(struct json_reader *reader, json_member_fn *read, void *target)
{
    return json_read_members(reader, read_member, &(struct members){read, target});
}

struct record {
    const struct json_field *fields;
    void *target;
    uint32_t seen; /* bit i: fields[i] */
};

static enum status read_field(struct json_reader *reader, const char *key, void *target)
{
    struct record *record = target;
    for (int i = 0; record->fields[i].key; i++) {
        if (strcmp(record->fields[i].key, key) != 0)
            continue;
        if (record->seen >> i & 1)
            return fail(reader->err, ST_INVALID, "\"%s\" comes twice, at byte %zu of the JSON", key,
                        json_offset(reader));
        record->seen |= 1U << i;

        enum status status = record->fields[i].read(reader, record->target);
        if (status != ST_OK)
            reader->faulty_key = record->fields[i].key;
        return status;
    }
    return json_skip(reader);
}

enum status json_read_fields(struct json_reader *reader, const struct json_field *fields,
                             void *target)
{
    skip_space(reader);
    size_t offset = json_offset(reader);
    struct record record = {fields, target, 0};
    TRY(json_read_object(reader, read_field, &record));

    for (int i = 0; fields[i].key; i++) {
        if (fields[i].is_required && !(record.seen >> i & 1)) {
            reader->faulty_key = fields[i].key;
            return fail(reader->err, ST_INVALID, "the object at byte %zu of the JSON has no \"%s\"",
                        offset, fields[i].key);
        }
    }
    return ST_OK;
}

static enum status skip_element(struct json_reader *reader, void *target)
{
    (void)target;
    return json_skip(reader);
}

static enum status skip_member(struct json_reader *reader, void *target)
{
    TRY(skip_string(reader));
    TRY(read_colon(reader));
    return skip_element(reader, target);
}

enum status json_skip(struct json_reader *reader)
{
    enum json_kind kind = json_peek(reader);
    if (kind == JSON_KIND_OBJECT)
        return json_read_members(reader, skip_member, NULL);
    if (kind == JSON_KIND_ARRAY)
        return json_read_array(reader, skip_element, NULL);
    if (kind == JSON_KIND_STRING)
        return skip_string(reader);

    struct number number;
    if (number_scan(reader->at, reader->end, &number))
        reader->at += number.length;
    else if (!take_word(reader, "true") && !take_word(reader, "false") && !take_null(reader))
        return json_expected(reader, "a value");
    return ST_OK;
}

enum status json_read_end(struct json_reader *reader)
{
    skip_space(reader);
    return reader->at == reader->end ? ST_OK : json_expected(reader, "nothing more");
}
