/* writer.h: writes JSON into a buffer, a value at a time. It builds no tree.
 *
 * The caller gives the structure, and the writer sees to commas, quotes and escapes. Each function
 * takes the value's key, which is NULL in an array and for the outermost value:
 *
 *     struct json_writer json = {.buffer = &body};
 *     json_begin_object(&json, NULL);
 *     json_write_string(&json, "name", name);
 *     json_write_elements(&json, "shape", dims, DT_I64, rank);
 *     json_end_object(&json);
 *
 * The writer never looks back at what it wrote. So a document can be sent in pieces, by giving the
 * writer a new buffer between any two calls. Nothing is put between outermost values.
 *
 * No function fails: a failed allocation sticks to the buffer. */
#pragma once

#include "base/dtype.h"
#include "base/text.h"

struct buffer;

/* The caller sets the first two members, and leaves the rest zero. */
struct json_writer {
    struct buffer *buffer;

    /* For people at a terminal: each value gets a line, but for those in a row or in an array of
     * plain values, and the text ends with a line break. */
    bool is_indented;

    int depth;      /* the number of open objects and arrays */
    int line_depth; /* the depth of the outermost of them that stays on one line, or 0 */
    bool has_value; /* the innermost of them is not empty */
};

void json_begin_object(struct json_writer *json, const char *key);
void json_end_object(struct json_writer *json);

/* Begins an object that stays on one line, even in an indented text. */
void json_begin_row(struct json_writer *json, const char *key);

void json_begin_array(struct json_writer *json, const char *key);
void json_end_array(struct json_writer *json);

void json_write_null(struct json_writer *json, const char *key);
void json_write_bool(struct json_writer *json, const char *key, bool value);
void json_write_signed(struct json_writer *json, const char *key, int64_t value);
void json_write_unsigned(struct json_writer *json, const char *key, uint64_t value);

/* A float reads back as the same bits. Those that are not finite, here and among elements, come out
 * as bare NaN, Infinity and -Infinity. */
void json_write_float(struct json_writer *json, const char *key, float value);

/* A finite measurement, rounded to three decimals. */
void json_write_rounded(struct json_writer *json, const char *key, double value);

/* In a string or a key, a byte that is not part of valid UTF-8 becomes U+FFFD. A string that is
 * NULL is written as null. */
void json_write_string(struct json_writer *json, const char *key, const char *string);
void json_write_text(struct json_writer *json, const char *key, struct text text);

/* A string, padded with '='. */
void json_write_base64(struct json_writer *json, const char *key, const void *bytes,
                       size_t size_bytes);

/* A flat array of a tensor's elements. */
void json_write_elements(struct json_writer *json, const char *key, const void *array,
                         enum dtype dtype, int64_t count);

/* The first of them, in no array. */
void json_write_scalar(struct json_writer *json, const char *key, const void *array,
                       enum dtype dtype);

/* A value that is JSON already, such as a constant of ours. It is not checked. */
void json_write_verbatim(struct json_writer *json, const char *key, const char *value);
