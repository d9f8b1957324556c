#include "server/json/utf8.h"

/* By length: the least code point that needs it, and the high bits of the first byte. */
static const uint32_t least_code_point[] = {0, 0, 0x80, 0x800, 0x10000};
static const unsigned char lead_bits[] = {0, 0, 0xc0, 0xe0, 0xf0};

size_t utf8_length(const char *at, const char *end)
{
    unsigned char lead = (unsigned char)*at;
    if (lead < 0x80)
        return 1;

    size_t length = UTF8_MAX_BYTES;
    while (lead < lead_bits[length])
        length--;
    if (length == 1 || length > (size_t)(end - at))
        return 0;

    uint32_t code_point = lead - lead_bits[length];
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code_point = code_point << 6 | (at[i] & 0x3f);
    }

    if (code_point < least_code_point[length] || code_point > 0x10ffff)
        return 0;
    return code_point >= 0xd800 && code_point <= 0xdfff ? 0 : length;
}

size_t utf8_encode(char *out, uint32_t code_point)
{
    size_t length = UTF8_MAX_BYTES;
    while (code_point < least_code_point[length])
        length--;

    for (size_t i = length - 1; i > 0; i--) {
        out[i] = (char)(0x80 | (code_point & 0x3f));
        code_point >>= 6;
    }
    out[0] = (char)(lead_bits[length] | code_point);
    return length;
}
