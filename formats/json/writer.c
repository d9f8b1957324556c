#include "formats/json/writer.h"

#include <assert.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/utf8.h"
#include "formats/number.h"

#define INDENT 2
#define SHORT_STRING_BYTES 32

/* Quoting */

static inline void append_byte(struct buffer *buffer, char byte)
{
    char *room = buffer_reserve(buffer, 1);
    if (room) {
        *room = byte;
        buffer_commit(buffer, 1);
    }
}

/* Whether the byte is a whole character that needs no escape. */
static bool is_plain_ascii(unsigned char byte)
{
    return byte >= ' ' && byte < 0x80 && byte != '"' && byte != '\\';
}

/* The length of the longest start of the text that needs no escape. */
static size_t plain_length(const char *text, const char *end)
{
    const char *at = text;
    while (at < end) {
        unsigned char byte = (unsigned char)*at;
        size_t length = byte < 0x80 ? is_plain_ascii(byte) : utf8_valid_width(at, end);
        if (length == 0)
            break;
        at += length;
    }
    return (size_t)(at - text);
}

static void append_escape(struct buffer *buffer, unsigned char byte)
{
    static const char hex[] = "0123456789abcdef";
    if (byte >= 0x80)
        buffer_append_text(buffer, "\\ufffd");
    else if (byte >= ' ')
        buffer_append(buffer, (char[]){'\\', (char)byte}, 2);
    else
        buffer_append(buffer, (char[]){'\\', 'u', '0', '0', hex[byte >> 4], hex[byte & 15]}, 6);
}

static void append_quoted(struct buffer *buffer, struct text text)
{
    const char *at = text.bytes;
    const char *end = at + text.length;

    append_byte(buffer, '"');
    while (at < end) {
        size_t length = plain_length(at, end);
        buffer_append(buffer, at, length);
        at += length;
        if (at < end)
            append_escape(buffer, (unsigned char)*at++);
    }
    append_byte(buffer, '"');
}

/* Most of a small reply is keys and names, which are short and plain. This copies such a string
 * as it checks it, and leaves any other to append_quoted(). */
static void append_string(struct buffer *buffer, const char *string)
{
    char *room = buffer_reserve(buffer, SHORT_STRING_BYTES + 2);
    if (!room)
        return;

    size_t length = 0;
    for (; length < SHORT_STRING_BYTES && is_plain_ascii((unsigned char)string[length]); length++)
        room[1 + length] = string[length];

    if (string[length] == '\0') {
        room[0] = room[1 + length] = '"';
        buffer_commit(buffer, length + 2);
    } else {
        append_quoted(buffer, (struct text){string, strlen(string)});
    }
}

/* Structure */

static void break_line(struct json_writer *json)
{
    buffer_printf(json->buffer, "\n%*s", INDENT * json->depth, "");
}

static void space_out(struct json_writer *json, bool is_plain_element)
{
    if (is_plain_element && json->line_depth == 0)
        json->line_depth = json->depth;

    if (json->line_depth == 0)
        break_line(json);
    else if (json->has_value)
        append_byte(json->buffer, ' ');
}

/* Writes all that comes between the previous value and this one. */
static void begin_value(struct json_writer *json, const char *key, bool is_plain)
{
    if (json->depth == 0)
        return;

    if (json->has_value)
        append_byte(json->buffer, ',');
    if (json->is_indented)
        space_out(json, is_plain && !key);
    json->has_value = true;

    if (key) {
        append_string(json->buffer, key);
        append_byte(json->buffer, ':');
        if (json->is_indented)
            append_byte(json->buffer, ' ');
    }
}

static void begin_container(struct json_writer *json, const char *key, char bracket)
{
    begin_value(json, key, false);
    append_byte(json->buffer, bracket);
    json->depth++;
    json->has_value = false;
}

static void end_container(struct json_writer *json, char bracket)
{
    assert(json->depth > 0);
    json->depth--;
    if (json->is_indented && json->has_value && json->line_depth == 0)
        break_line(json);
    append_byte(json->buffer, bracket);

    json->has_value = true;
    if (json->line_depth > json->depth)
        json->line_depth = 0;
    if (json->is_indented && json->depth == 0)
        break_line(json);
}

void json_begin_object(struct json_writer *json, const char *key)
{
    begin_container(json, key, '{');
}

void json_end_object(struct json_writer *json)
{
    end_container(json, '}');
}

void json_begin_row(struct json_writer *json, const char *key)
{
    json_begin_object(json, key);
    if (json->line_depth == 0)
        json->line_depth = json->depth;
}

void json_begin_array(struct json_writer *json, const char *key)
{
    begin_container(json, key, '[');
}

void json_end_array(struct json_writer *json)
{
    end_container(json, ']');
}

/* Plain values */

static void write_plain(struct json_writer *json, const char *key, const char *text, size_t length)
{
    begin_value(json, key, true);
    buffer_append(json->buffer, text, length);
}

void json_write_verbatim(struct json_writer *json, const char *key, const char *value)
{
    write_plain(json, key, value, strlen(value));
}

void json_write_null(struct json_writer *json, const char *key)
{
    json_write_verbatim(json, key, "null");
}

void json_write_bool(struct json_writer *json, const char *key, bool value)
{
    json_write_verbatim(json, key, value ? "true" : "false");
}

void json_write_signed(struct json_writer *json, const char *key, int64_t value)
{
    char text[NUMBER_MAX_BYTES];
    write_plain(json, key, text, number_format_signed(text, value));
}

void json_write_unsigned(struct json_writer *json, const char *key, uint64_t value)
{
    char text[NUMBER_MAX_BYTES];
    write_plain(json, key, text, number_format_unsigned(text, value));
}

void json_write_float(struct json_writer *json, const char *key, float value)
{
    char text[NUMBER_MAX_BYTES];
    write_plain(json, key, text, number_format_float(text, value));
}

void json_write_rounded(struct json_writer *json, const char *key, double value)
{
    begin_value(json, key, true);
    buffer_printf(json->buffer, "%.3f", value);
}

void json_write_text(struct json_writer *json, const char *key, struct text text)
{
    begin_value(json, key, true);
    append_quoted(json->buffer, text);
}

void json_write_string(struct json_writer *json, const char *key, const char *string)
{
    begin_value(json, key, true);
    if (string)
        append_string(json->buffer, string);
    else
        buffer_append_text(json->buffer, "null");
}

/* Tensor data */

static void encode_base64_group(char out[4], const unsigned char group[3])
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint32_t bits = (uint32_t)group[0] << 16 | (uint32_t)group[1] << 8 | group[2];
    for (int i = 0; i < 4; i++)
        out[i] = digits[bits >> (18 - 6 * i) & 63];
}

void json_write_base64(struct json_writer *json, const char *key, const void *bytes,
                       size_t size_bytes)
{
    begin_value(json, key, true);
    size_t length = 4 * DIV_CEIL(size_bytes, 3) + 2;
    char *out = buffer_reserve(json->buffer, length);
    if (!out)
        return;

    const unsigned char *at = bytes;
    *out++ = '"';
    for (; size_bytes >= 3; size_bytes -= 3, at += 3, out += 4)
        encode_base64_group(out, at);

    if (size_bytes > 0) {
        unsigned char last[3] = {0};
        encode_base64_group(out, memcpy(last, at, size_bytes));
        memset(out + size_bytes + 1, '=', 3 - size_bytes);
        out += 4;
    }
    *out = '"';
    buffer_commit(json->buffer, length);
}

static size_t format_element(char *out, const void *array, enum dtype dtype, int64_t index)
{
    if (dtype == DT_F64)
        return number_format_double(out, element_load_double(array, dtype, index));
    if (dtype_is_float(dtype))
        return number_format_float(out, (float)element_load_double(array, dtype, index));

    int64_t value = element_load_int(array, dtype, index);
    if (dtype == DT_BOOL)
        return (size_t)(stpcpy(out, value ? "true" : "false") - out);
    return dtype == DT_U64 ? number_format_unsigned(out, (uint64_t)value)
                           : number_format_signed(out, value);
}

/* Most of a large reply's time goes here, so numbers are formatted in place. */
static void append_numbers(struct buffer *buffer, const void *array, enum dtype dtype,
                           int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        char *room = buffer_reserve(buffer, 1 + NUMBER_MAX_BYTES);
        if (!room)
            return;

        *room = ',';
        size_t comma = i > 0;
        buffer_commit(buffer, comma + format_element(room + comma, array, dtype, i));
    }
}

void json_write_elements(struct json_writer *json, const char *key, const void *array,
                         enum dtype dtype, int64_t count)
{
    json_begin_array(json, key);
    if (dtype == DT_BYTES) {
        for (int64_t i = 0; i < count; i++)
            json_write_text(json, NULL, ((const struct text *)array)[i]);
    } else {
        append_numbers(json->buffer, array, dtype, count);
    }
    json_end_array(json);
}

void json_write_scalar(struct json_writer *json, const char *key, const void *array,
                       enum dtype dtype)
{
    char text[NUMBER_MAX_BYTES];
    if (dtype == DT_BYTES)
        json_write_text(json, key, *(const struct text *)array);
    else
        write_plain(json, key, text, format_element(text, array, dtype, 0));
}
