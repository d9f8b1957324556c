#include "text/utf8.h"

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

static bool starts_with_wide_character(const char *bytes, size_t length)
{
    static const int32_t smallest[UTF8_MAX_BYTES + 1] = {[2] = 0x80, 0x800, 0x10000};

    size_t width = utf8_width(bytes[0]);
    if (utf8_is_continuation(bytes[0]) || (uint8_t)bytes[0] > 0xF4 || width > length)
        return false;
    for (size_t i = 1; i < width; i++)
        if (!utf8_is_continuation(bytes[i]))
            return false;

    int32_t character = utf8_at(bytes, 0);
    bool is_surrogate = character >= 0xD800 && character <= 0xDFFF;
    return character >= smallest[width] && character <= 0x10FFFF && !is_surrogate;
}

size_t utf8_valid_length(const char *bytes, size_t length)
{
    size_t position = 0;
    while (position < length) {
        if (utf8_is_ascii(bytes[position]))
            position += utf8_ascii_length(bytes + position, length - position);
        else if (starts_with_wide_character(bytes + position, length - position))
            position += utf8_width(bytes[position]);
        else
            break;
    }
    return position;
}
