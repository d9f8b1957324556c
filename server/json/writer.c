#include "server/json/writer.h"

#include "server/json/utf8.h"
#include "server/number.h"

/* The length of the longest start of the text that needs no escape. */
static size_t plain_length(const char *text, const char *end)
{
    const char *at = text;
    while (at < end && (unsigned char)*at >= ' ' && *at != '"' && *at != '\\') {
        size_t length = utf8_length(at, end);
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

void json_write_string(struct buffer *buffer, const char *text)
{
    const char *end = text + strlen(text);

    buffer_append_text(buffer, "\"");
    while (text < end) {
        size_t length = plain_length(text, end);
        buffer_append(buffer, text, length);
        text += length;
        if (text < end)
            write_escape(buffer, (unsigned char)*text++);
    }
    buffer_append_text(buffer, "\"");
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
    for (int64_t i = 0; i < count; i++) {
        char *room = buffer_reserve(buffer, 1 + NUMBER_MAX_BYTES);
        if (!room)
            return;

        *room = ',';
        size_t comma = i > 0;
        buffer_commit(buffer, comma + format_element(room + comma, array, dtype, i));
    }
    buffer_append_text(buffer, "]");
}
