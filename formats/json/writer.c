#include "formats/json/writer.h"

#include "base/macros.h"
#include "base/utf8.h"
#include "formats/number.h"

/* The length of the longest start of the text that needs no escape. */
static size_t plain_length(const char *text, const char *end)
{
    const char *at = text;
    while (at < end && (unsigned char)*at >= ' ' && *at != '"' && *at != '\\') {
        size_t length = utf8_valid_width(at, end);
        if (length == 0)
            break;
        at += length;
    }
    return (size_t)(at - text);
}

static void write_escape(struct buffer *buffer, unsigned char byte)
{
    static const char hex[] = "0123456789abcdef";
    if (byte >= 0x80)
        buffer_append_text(buffer, "\\ufffd");
    else if (byte >= ' ')
        buffer_append(buffer, (char[]){'\\', (char)byte}, 2);
    else
        buffer_append(buffer, (char[]){'\\', 'u', '0', '0', hex[byte >> 4], hex[byte & 15]}, 6);
}

void json_write_text(struct buffer *buffer, struct text text)
{
    const char *at = text.bytes;
    const char *end = at + text.length;

    buffer_append_text(buffer, "\"");
    while (at < end) {
        size_t length = plain_length(at, end);
        buffer_append(buffer, at, length);
        at += length;
        if (at < end)
            write_escape(buffer, (unsigned char)*at++);
    }
    buffer_append_text(buffer, "\"");
}

void json_write_string(struct buffer *buffer, const char *text)
{
    json_write_text(buffer, (struct text){text, strlen(text)});
}

static void encode_base64_group(char out[4], const unsigned char group[3])
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint32_t bits = (uint32_t)group[0] << 16 | (uint32_t)group[1] << 8 | group[2];
    for (int i = 0; i < 4; i++)
        out[i] = digits[bits >> (18 - 6 * i) & 63];
}

void json_write_base64(struct buffer *buffer, const void *bytes, size_t size_bytes)
{
    size_t length = 4 * DIV_CEIL(size_bytes, 3) + 2;
    char *out = buffer_reserve(buffer, length);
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
    buffer_commit(buffer, length);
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

void json_write_elements(struct buffer *buffer, const void *array, enum dtype dtype, int64_t count)
{
    buffer_append_text(buffer, "[");
    for (int64_t i = 0; i < count && dtype == DT_BYTES; i++) {
        buffer_append_text(buffer, i > 0 ? "," : "");
        json_write_text(buffer, ((const struct text *)array)[i]);
    }
    for (int64_t i = 0; i < count && dtype != DT_BYTES; i++) {
        char *room = buffer_reserve(buffer, 1 + NUMBER_MAX_BYTES);
        if (!room)
            return;

        *room = ',';
        size_t comma = i > 0;
        buffer_commit(buffer, comma + format_element(room + comma, array, dtype, i));
    }
    buffer_append_text(buffer, "]");
}
