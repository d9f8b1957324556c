#include "models/generation/fields.h"

#include <stdio.h>

#include "base/log.h"
#include "base/log_once.h"
#include "base/macros.h"

/* Far more than any API has. Each is compared with every row of the tables. */
#define MAX_REQUEST_FIELDS 256

#define QUOTED_BYTES ((size_t)40)

static int quoted_length(struct text text)
{
    return (int)MIN(text.length, QUOTED_BYTES);
}

enum status field_expected(struct field_reader *reader, const struct json_tree *value,
                           const char *what)
{
    static const char *const kinds[] = {
        [JSON_KIND_NULL] = "null",        [JSON_KIND_BOOL] = "a boolean",
        [JSON_KIND_STRING] = "a string",  [JSON_KIND_ARRAY] = "an array",
        [JSON_KIND_OBJECT] = "an object",
    };
    struct text found = value->kind == JSON_KIND_OTHER ? value->text : text_of(kinds[value->kind]);
    return fail(reader->err, ST_INVALID, "expected %s, found %.*s", what, quoted_length(found),
                found.bytes);
}

/* Plain values */

static bool store_number(struct field_reader *reader, const struct json_tree *value,
                         enum dtype dtype, void *place)
{
    char digits[2 * NUMBER_MAX_BYTES] = "";
    struct text text = value->text;
    if (value->kind == JSON_KIND_STRING && reader->takes_strings && text.length < sizeof digits)
        text.bytes = memcpy(digits, text.bytes, text.length);
    else if (value->kind != JSON_KIND_OTHER)
        return false;

    struct number number;
    return number_scan(text.bytes, text.bytes + text.length, &number) &&
           number.length == text.length && number.kind != NUMBER_NAN &&
           number.kind != NUMBER_INFINITY && number_store(&number, place, dtype, 0);
}

enum status field_read_real(struct field_reader *reader, const struct json_tree *value, void *place)
{
    return store_number(reader, value, DT_F64, place) ? ST_OK
                                                      : field_expected(reader, value, "a number");
}

enum status field_read_count(struct field_reader *reader, const struct json_tree *value,
                             void *place)
{
    uint64_t count;
    if (!store_number(reader, value, DT_U64, &count))
        return field_expected(reader, value, "a whole number from 0 up");

    *(size_t *)place = count;
    return ST_OK;
}

enum status field_read_integer(struct field_reader *reader, const struct json_tree *value,
                               void *place)
{
    return store_number(reader, value, DT_I64, place)
               ? ST_OK
               : field_expected(reader, value, "a whole number");
}

enum status field_read_bool(struct field_reader *reader, const struct json_tree *value, void *place)
{
    bool says_true = json_tree_is(value, "true") || json_tree_is(value, "True");
    bool says_false = json_tree_is(value, "false") || json_tree_is(value, "False");
    if (value->kind != JSON_KIND_BOOL && !(reader->takes_strings && (says_true || says_false)))
        return field_expected(reader, value, "true or false");

    *(bool *)place = value->is_true || says_true;
    return ST_OK;
}

enum status field_read_opposite(struct field_reader *reader, const struct json_tree *value,
                                void *place)
{
    bool is_true = false;
    TRY(field_read_bool(reader, value, &is_true));
    *(bool *)place = !is_true;
    return ST_OK;
}

enum status field_read_text(struct field_reader *reader, const struct json_tree *value, void *place)
{
    if (value->kind != JSON_KIND_STRING)
        return field_expected(reader, value, "a string");

    *(struct text *)place = value->text;
    return ST_OK;
}

enum status field_read_string(struct field_reader *reader, const struct json_tree *value,
                              void *place)
{
    if (value->kind != JSON_KIND_STRING || memchr(value->text.bytes, '\0', value->text.length))
        return field_expected(reader, value, "a string with no \\u0000 in it");

    const char **string = place;
    *string = arena_strndup(reader->arena, value->text.bytes, value->text.length);
    return *string ? ST_OK : arena_fail(reader->arena, reader->err);
}

enum status field_keep_object(struct field_reader *reader, const struct json_tree *value,
                              void *place)
{
    if (value->kind != JSON_KIND_OBJECT)
        return field_expected(reader, value, "an object");

    *(const struct json_tree **)place = value;
    return ST_OK;
}

enum status field_refuse(struct field_reader *reader, const struct json_tree *value, void *place)
{
    (void)value;
    (void)place;
    return fail(reader->err, ST_UNSUPPORTED, "this field is not supported");
}

enum status field_read_word(struct field_reader *reader, const struct json_tree *value, void *place)
{
    struct word_choice *choice = place;
    const char *const *words = choice->words;
    if (value->kind != JSON_KIND_STRING)
        return field_expected(reader, value, "a string");
    for (choice->index = 0; words[choice->index]; choice->index++)
        if (text_equals(value->text, words[choice->index]))
            return ST_OK;

    error_set(reader->err, "'%.*s' is not supported; expected '%s'", quoted_length(value->text),
              value->text.bytes, words[0]);
    for (size_t i = 1; words[i]; i++)
        error_append(reader->err, "%s'%s'", words[i + 1] ? ", " : " or ", words[i]);
    return ST_INVALID;
}

enum status field_read_type(struct field_reader *reader, const struct json_tree *object,
                            const char *const *words, int *out)
{
    struct word_choice choice = {.words = words};
    TRY(field_read_required(reader, object, "type", field_read_word, &choice));
    *out = choice.index;
    return ST_OK;
}

enum status field_parse_object(struct field_reader *reader, struct text json, struct json_tree *out)
{
    const char *copy = arena_strndup(reader->arena, json.bytes, json.length);
    if (!copy)
        return arena_fail(reader->arena, reader->err);

    struct json_reader inner =
        json_reader_make(copy, json.length, reader->max_depth, reader->arena, reader->err);
    if (json_peek(&inner) != JSON_KIND_OBJECT)
        return json_expected(&inner, "an object");
    TRY(json_read_tree(&inner, out));
    return json_read_end(&inner);
}

/* Members and elements */

/* Puts one more step, a key or an index in brackets, at the start of a failure's path. */
static enum status blame(struct field_reader *reader, const char *step, enum status status)
{
    if (status == ST_OK)
        return ST_OK;

    char path[sizeof reader->path];
    const char *dot = *reader->path && *reader->path != '[' ? "." : "";
    if (snprintf(path, sizeof path, "%s%s%s", step, dot, reader->path) > 0)
        memcpy(reader->path, path, sizeof path);
    return status;
}

enum status field_read_optional(struct field_reader *reader, const struct json_tree *object,
                                const char *key, field_fn *read, void *place)
{
    if (object->kind != JSON_KIND_OBJECT)
        return field_expected(reader, object, "an object");

    const struct json_tree *value = json_tree_member(object, key);
    return value && read ? blame(reader, key, read(reader, value, place)) : ST_OK;
}

enum status field_read_required(struct field_reader *reader, const struct json_tree *object,
                                const char *key, field_fn *read, void *place)
{
    if (object->kind == JSON_KIND_OBJECT && !json_tree_member(object, key))
        return blame(reader, key, fail(reader->err, ST_INVALID, "this field is required"));
    return field_read_optional(reader, object, key, read, place);
}

enum status field_read_each(struct field_reader *reader, const struct json_tree *array,
                            field_fn *read, void *place)
{
    if (array->kind != JSON_KIND_ARRAY)
        return field_expected(reader, array, "an array");

    for (size_t i = 0; i < array->count; i++) {
        enum status status = read(reader, &array->children[i], place);
        if (status != ST_OK) {
            char step[NUMBER_MAX_BYTES];
            snprintf(step, sizeof step, "[%zu]", i);
            return blame(reader, step, status);
        }
    }
    return ST_OK;
}

/* Tables */

static bool is_neutral(struct field_reader *reader, const struct json_tree *value,
                       const char *neutral)
{
    if (value->kind == JSON_KIND_ARRAY && value->count == 1 && *neutral)
        value = value->children;

    double number, neutral_number;
    struct json_tree spelled = {.kind = JSON_KIND_OTHER, .text = text_of(neutral)};
    if (store_number(reader, &spelled, DT_F64, &neutral_number))
        return store_number(reader, value, DT_F64, &number) && number == neutral_number;
    if (value->kind == JSON_KIND_BOOL)
        return strcmp(neutral, value->is_true ? "true" : "false") == 0;
    return value->count == 0 && text_equals(value->text, neutral);
}

static enum status refuse_unless_neutral(struct field_reader *reader, const struct json_tree *value,
                                         void *place)
{
    const char *neutral = *(const char **)place;
    if (!neutral)
        return field_refuse(reader, value, NULL);
    if (is_neutral(reader, value, neutral))
        return ST_OK;
    return fail(reader->err, ST_UNSUPPORTED, "this field is not supported, unless it is %s",
                *neutral ? neutral : "empty");
}

enum status field_read_table(struct field_reader *reader, const struct json_tree *object,
                             const struct request_field *fields, void *target)
{
    for (const struct request_field *field = fields; field->key; field++) {
        const char *neutral = field->neutral;
        void *place = (char *)target + field->offset;
        if (field->is_refused)
            TRY(field_read_optional(reader, object, field->key, refuse_unless_neutral, &neutral));
        else if (field->is_required)
            TRY(field_read_required(reader, object, field->key, field->read, place));
        else
            TRY(field_read_optional(reader, object, field->key, field->read, place));
    }
    return ST_OK;
}

static bool has_row(const struct request_field *fields, const char *key)
{
    while (fields->key && strcmp(fields->key, key) != 0)
        fields++;
    return fields->key != NULL;
}

static enum status refuse_others(struct field_reader *reader, const struct json_tree *object,
                                 const struct request_field *own)
{
    for (const struct request_field *field = refused_fields; field->key; field++) {
        const char *neutral = field->neutral;
        if (json_tree_member(object, field->key) && !has_row(own, field->key))
            TRY(field_read_optional(reader, object, field->key, refuse_unless_neutral, &neutral));
    }
    return ST_OK;
}

enum status fields_read_request(struct field_reader *reader, const struct json_tree *object,
                                struct generation_request *request, const struct request_field *own,
                                void *target)
{
    if (object->kind == JSON_KIND_OBJECT && object->count > MAX_REQUEST_FIELDS)
        return fail(reader->err, ST_INVALID, "expected at most %d fields, found %zu",
                    MAX_REQUEST_FIELDS, object->count);

    enum status status = field_read_table(reader, object, sampling_fields, request);
    if (status == ST_OK)
        status = field_read_table(reader, object, own, target);
    if (status == ST_OK)
        status = refuse_others(reader, object, own);
    if (*reader->path)
        error_prefix(reader->err, "%s", reader->path);
    TRY(status);

    for (size_t i = 0; i < object->count; i++) {
        const char *key = object->children[i].key;
        if (object->children[i].kind != JSON_KIND_NULL && !has_row(own, key) &&
            !has_row(sampling_fields, key) && !has_row(refused_fields, key) &&
            log_is_first_mention(key))
            log_warning("a request to generate has the unknown field '%.40s', which is ignored",
                        key);
    }
    return ST_OK;
}
