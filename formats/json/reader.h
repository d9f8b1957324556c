/* reader.h: reads JSON in one pass, into the caller's own structures. It builds no tree.
 *
 * The grammar is RFC 8259's, plus NaN, Infinity and a leading byte order mark. Each json_read
 * function consumes one value, and refuses any other kind of value with its byte offset. A copy of
 * a reader is a bookmark, from which a value can be read again. */
#pragma once

#include "base/arena.h"
#include "base/text.h"
#include "formats/number.h"

struct json_reader {
    const char *begin, *at, *end;
    int depth, max_depth;
    struct arena *arena; /* for strings */
    struct error *err;
    const char *faulty_key; /* the outermost field that json_read_fields() has failed on */
};

enum json_kind {
    JSON_KIND_OTHER, /* a number, or else a mistake */
    JSON_KIND_NULL,
    JSON_KIND_BOOL,
    JSON_KIND_STRING,
    JSON_KIND_ARRAY,
    JSON_KIND_OBJECT,
};

typedef enum status json_value_fn(struct json_reader *reader, void *target);
typedef enum status json_member_fn(struct json_reader *reader, const char *key, void *target);

struct json_field {
    const char *key;
    json_value_fn *read;
    bool is_required;
};

/* The text needs a NUL at its end, or somewhere after it. */
struct json_reader json_reader_make(const char *text, size_t length, int max_depth,
                                    struct arena *arena, struct error *err);

/* What the next value is, going by its first byte. */
enum json_kind json_peek(struct json_reader *reader);

/* The same for the first element of the array that is next. JSON_KIND_NULL if it has none. */
enum json_kind json_peek_element(const struct json_reader *reader);

MUST_CHECK enum status json_read_bool(struct json_reader *reader, bool *out);
MUST_CHECK enum status json_read_number(struct json_reader *reader, struct number *out);

/* Reads a number into element `index` of an array, if its type can hold it. */
MUST_CHECK enum status json_read_element(struct json_reader *reader, void *array, enum dtype dtype,
                                         int64_t index);

/* Valid UTF-8, which may hold NULs. It may point into the reader's text. */
MUST_CHECK enum status json_read_text(struct json_reader *reader, struct text *out);

/* Valid UTF-8, with no NUL inside. */
MUST_CHECK enum status json_read_string(struct json_reader *reader, const char **out);

/* A string of base64, decoded into the arena. Line breaks in it are passed over. */
MUST_CHECK enum status json_read_base64(struct json_reader *reader, struct text *out);

/* `read` consumes each element, or each member's value. A member that is null counts as absent. */
MUST_CHECK enum status json_read_array(struct json_reader *reader, json_value_fn *read,
                                       void *target);
MUST_CHECK enum status json_read_object(struct json_reader *reader, json_member_fn *read,
                                        void *target);

/* For an object that is kept as it is: `read` consumes a whole member, beginning with
 * json_read_key(), which also consumes the colon. */
MUST_CHECK enum status json_read_members(struct json_reader *reader, json_value_fn *read,
                                         void *target);
MUST_CHECK enum status json_read_key(struct json_reader *reader, const char **out);

/* An object with known keys, in any order; `fields` ends with a zeroed entry, after at most 32.
 * Other keys are skipped, and a key that comes twice is refused. */
MUST_CHECK enum status json_read_fields(struct json_reader *reader, const struct json_field *fields,
                                        void *target);

/* Checks any value, and keeps nothing. */
MUST_CHECK enum status json_skip(struct json_reader *reader);

/* Refuses anything but white space. */
MUST_CHECK enum status json_read_end(struct json_reader *reader);

/* Refuses the next value, quoting it: "expected WHAT at byte 7, found '...'". */
MUST_CHECK enum status json_expected(struct json_reader *reader, const char *what);

static inline size_t json_offset(const struct json_reader *reader)
{
    return (size_t)(reader->at - reader->begin);
}
