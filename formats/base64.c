#include "formats/base64.h"

#include <stdint.h>

/* A URL's scheme, and a data URL's media type, end within so many bytes. */
#define MAX_HEAD_BYTES 256

static int base64_value(char digit)
{
    if (digit >= 'A' && digit <= 'Z')
        return digit - 'A';
    if (digit >= 'a' && digit <= 'z')
        return digit - 'a' + 26;
    if (digit >= '0' && digit <= '9')
        return digit - '0' + 52;
    return digit == '+' ? 62 : digit == '/' ? 63 : -1;
}

enum status base64_decode(struct text text, struct arena *arena, struct text *out,
                          struct error *err)
{
    char *bytes = arena_alloc(arena, text.length / 4 * 3 + 2);
    if (!bytes)
        return arena_fail(arena, err);

    size_t length = 0;
    uint32_t bits = 0;
    int bit_count = 0;
    for (size_t at = 0; at < text.length && text.bytes[at] != '='; at++) {
        int value = base64_value(text.bytes[at]);
        if (text.bytes[at] == '\n' || text.bytes[at] == '\r')
            continue;
        if (value < 0)
            return fail(err, ST_INVALID, "expected base64, found the byte 0x%02X at offset %zu",
                        (uint8_t)text.bytes[at], at);

        bits = (bits & 0xFF) << 6 | (uint32_t)value;
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            bytes[length++] = (char)(bits >> bit_count);
        }
    }
    *out = (struct text){bytes, length};
    return ST_OK;
}

/* Where `part` ends in the text's head, or NULL. */
static const char *find_in_head(struct text text, const char *part)
{
    size_t length = text.length < MAX_HEAD_BYTES ? text.length : MAX_HEAD_BYTES;
    const char *found = memmem(text.bytes, length, part, strlen(part));
    return found ? found + strlen(part) : NULL;
}

enum status base64_decode_file(struct text text, struct arena *arena, struct text *out,
                               struct error *err)
{
    if (find_in_head(text, "://"))
        return fail(err, ST_INVALID,
                    "the server fetches no URL: send the file itself, in base64 or as a data URL");
    if (find_in_head(text, "data:") != text.bytes + strlen("data:"))
        return base64_decode(text, arena, out, err);

    const char *data = find_in_head(text, ";base64,");
    if (!data)
        return fail(err, ST_INVALID, "expected a data URL in base64, as \"data:TYPE;base64,...\"");
    return base64_decode((struct text){data, text.length - (size_t)(data - text.bytes)}, arena, out,
                         err);
}
