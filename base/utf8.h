/* utf8.h: steps through UTF-8. The inline functions trust the text to be valid. */
#pragma once

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define UTF8_MAX_BYTES 4
#define ASCII_COUNT 128

/* The length of the character that starts at `at`, before `end`. It is 0 if that is cut short,
 * overlong, a surrogate or past U+10FFFF. */
size_t utf8_valid_width(const char *at, const char *end);

/* The same, and 0 for a control character. */
size_t utf8_printable_width(const char *at, const char *end);

bool utf8_is_printable(const char *bytes, size_t length);

/* How many of the leading bytes are whole, valid characters. */
size_t utf8_valid_length(const char *bytes, size_t length);

/* How many of the leading bytes are ASCII. */
size_t utf8_ascii_length(const char *bytes, size_t length);

static inline bool utf8_is_ascii(char byte)
{
    return (uint8_t)byte < ASCII_COUNT;
}

/* Moves past ASCII letters, eight bytes at a time. It may stop early near the end. */
static inline size_t utf8_skip_ascii_letters(const char *bytes, size_t length, size_t position)
{
    const uint64_t each = UINT64_C(0x0101010101010101);
    for (uint64_t word; length - position >= sizeof word; position += sizeof word) {
        memcpy(&word, bytes + position, sizeof word);
        word = le64toh(word);

        /* Each sum sets a byte's top bit if the byte has reached a bound. */
        uint64_t lower = (word | 0x20 * each) & 0x7F * each;
        uint64_t from_a = lower + (0x80 - 'a') * each;
        uint64_t past_z = lower + (0x7F - 'z') * each;
        uint64_t others = (word | ~from_a | past_z) & 0x80 * each;
        if (others)
            return position + (size_t)__builtin_ctzll(others) / 8;
    }
    return position;
}

static inline bool utf8_is_continuation(char byte)
{
    return ((uint8_t)byte & 0xC0) == 0x80;
}

/* The length of the character that starts with this byte. */
static inline size_t utf8_width(char first)
{
    uint8_t byte = (uint8_t)first;
    return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

/* Returns the character at `*position`, and moves past it. */
static inline int32_t utf8_next(const char *bytes, size_t *position)
{
    const uint8_t *start = (const uint8_t *)bytes + *position;
    if (start[0] < ASCII_COUNT) {
        ++*position;
        return start[0];
    }

    size_t width = utf8_width((char)start[0]);
    int32_t character = start[0] & (0x7F >> width);
    for (size_t i = 1; i < width; i++)
        character = character << 6 | (start[i] & 0x3F);
    *position += width;
    return character;
}

static inline int32_t utf8_at(const char *bytes, size_t position)
{
    return utf8_next(bytes, &position);
}

/* Returns the character before `*position`, and moves to its start. */
static inline int32_t utf8_previous(const char *bytes, size_t *position)
{
    do
        --*position;
    while (utf8_is_continuation(bytes[*position]));
    return utf8_at(bytes, *position);
}

static inline int32_t utf8_before(const char *bytes, size_t position)
{
    return utf8_previous(bytes, &position);
}

static inline size_t utf8_count(const char *bytes, size_t length)
{
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        count += !utf8_is_continuation(bytes[i]);
    return count;
}

/* Returns how many bytes it wrote. */
static inline size_t utf8_encode(int32_t character, char *bytes)
{
    if (character < ASCII_COUNT) {
        bytes[0] = (char)character;
        return 1;
    }

    size_t width = character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    for (size_t i = width - 1; i > 0; i--, character >>= 6)
        bytes[i] = (char)(0x80 | (character & 0x3F));
    bytes[0] = (char)(0xFF00 >> width | character);
    return width;
}
