#include "base/utf8.h"

#include <string.h>

size_t utf8_ascii_length(const char *bytes, size_t length)
{
    size_t position = 0;
    for (uint64_t word; length - position >= sizeof word; position += sizeof word) {
        memcpy(&word, bytes + position, sizeof word);
        if (word & UINT64_C(0x8080808080808080))
            break;
    }

    while (position < length && utf8_is_ascii(bytes[position]))
        position++;
    return position;
}

size_t utf8_valid_width(const char *at, const char *end)
{
    static const int32_t smallest[UTF8_MAX_BYTES + 1] = {[2] = 0x80, 0x800, 0x10000};
    if (utf8_is_ascii(*at))
        return 1;

    size_t width = utf8_width(*at);
    if (utf8_is_continuation(*at) || (uint8_t)*at > 0xF4 || width > (size_t)(end - at))
        return 0;
    for (size_t i = 1; i < width; i++)
        if (!utf8_is_continuation(at[i]))
            return 0;

    int32_t character = utf8_at(at, 0);
    bool is_surrogate = character >= 0xD800 && character <= 0xDFFF;
    return character >= smallest[width] && character <= 0x10FFFF && !is_surrogate ? width : 0;
}

size_t utf8_valid_length(const char *bytes, size_t length)
{
    size_t position = 0;
    for (size_t step = 1; step > 0 && position < length; position += step)
        step = utf8_is_ascii(bytes[position])
                   ? utf8_ascii_length(bytes + position, length - position)
                   : utf8_valid_width(bytes + position, bytes + length);
    return position;
}

size_t utf8_printable_width(const char *at, const char *end)
{
    size_t width = utf8_valid_width(at, end);
    int32_t character = width > 0 ? utf8_at(at, 0) : 0;
    return character < ' ' || (character >= 0x7F && character < 0xA0) ? 0 : width;
}

bool utf8_is_printable(const char *bytes, size_t length)
{
    for (size_t position = 0, width; position < length; position += width)
        if ((width = utf8_printable_width(bytes + position, bytes + length)) == 0)
            return false;
    return true;
}
