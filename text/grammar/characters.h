/* characters.h: reads a JSON string's characters a byte at a time, from UTF-8 and from escapes.
 *
 * A token may end inside a character. It is allowed if any character that starts that way is.
 *
 * A model that is denied the word it wants likes a backslash next best, and then spells all that
 * follows in escapes. So printable ASCII may be escaped needlessly only where the text is free: on
 * an edge that reaches past ASCII. */
#pragma once

#include "formats/number.h"
#include "text/grammar/rule.h"

enum character_phase {
    BETWEEN_CHARACTERS,
    IN_UTF8,
    AFTER_BACKSLASH,
    IN_HEX,
    AFTER_HIGH_SURROGATE,
    BEFORE_LOW_SURROGATE, /* after its backslash */
};

/* A zeroed struct is between characters. */
struct character_reader {
    uint8_t phase;
    uint8_t left;  /* bytes or digits */
    uint16_t lead; /* in UTF-8, the width; in an escape, a high surrogate before it, or 0 */
    int32_t value; /* its bits so far */
};

#define PART_OF_CHARACTER (-1)
#define NOT_A_CHARACTER (-2)

/* Is added to a character that needed no escape, or no long one. */
#define NEEDLESS_ESCAPE (1 << 24)
#define LAST_PRINTABLE '~'

static inline int32_t join_surrogates(int32_t high, int32_t low)
{
    return 0x10000 + (high - 0xD800) * 0x400 + (low - 0xDC00);
}

static inline int32_t begin_character(struct character_reader *reader, uint8_t byte, bool is_quoted)
{
    if (byte < 0x80 && (!is_quoted || (byte >= ' ' && byte != '"' && byte != '\\')))
        return byte;
    if (byte == '\\') {
        reader->phase = AFTER_BACKSLASH;
        return PART_OF_CHARACTER;
    }
    if (byte < 0xC0 || byte >= 0xF8)
        return NOT_A_CHARACTER;

    uint8_t width = byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
    *reader = (struct character_reader){IN_UTF8, (uint8_t)(width - 1), width, byte & 0x7F >> width};
    return PART_OF_CHARACTER;
}

static inline int32_t read_escape_letter(struct character_reader *reader, uint8_t byte)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (byte == 'u') {
        *reader = (struct character_reader){.phase = IN_HEX, .left = 4, .lead = reader->lead};
        return PART_OF_CHARACTER;
    }

    const char *letter = reader->lead ? NULL : memchr(letters, byte, sizeof letters - 1);
    *reader = (struct character_reader){0};
    if (!letter)
        return NOT_A_CHARACTER;
    return byte == '/' ? '/' | NEEDLESS_ESCAPE : meanings[letter - letters];
}

static inline int32_t read_bits(struct character_reader *reader, int bits, int count)
{
    if (bits < 0)
        return NOT_A_CHARACTER;
    reader->value = reader->value << count | bits;
    if (--reader->left > 0)
        return PART_OF_CHARACTER;

    struct character_reader whole = *reader;
    *reader = (struct character_reader){0};
    if (whole.phase == IN_HEX && whole.lead)
        return join_surrogates(whole.lead, whole.value);
    if (whole.value >= ' ' && whole.value <= LAST_PRINTABLE)
        return whole.value | NEEDLESS_ESCAPE;
    if (whole.value < 0xD800 || whole.value > 0xDBFF)
        return whole.value;
    *reader = (struct character_reader){AFTER_HIGH_SURROGATE, .lead = (uint16_t)whole.value};
    return PART_OF_CHARACTER;
}

/* Gives a character, or one of the two values above. It leaves overlong forms and lone surrogates
 * to text_takes(), which must see every result. */
static inline int32_t read_character(struct character_reader *reader, uint8_t byte, bool is_quoted)
{
    switch (reader->phase) {
    case BETWEEN_CHARACTERS:
        return begin_character(reader, byte, is_quoted);
    case IN_UTF8:
        return read_bits(reader, (byte & 0xC0) == 0x80 ? byte & 0x3F : -1, 6);
    case IN_HEX:
        return read_bits(reader, number_hex_digit((char)byte), 4);
    case AFTER_HIGH_SURROGATE:
        reader->phase = BEFORE_LOW_SURROGATE;
        return byte == '\\' ? PART_OF_CHARACTER : NOT_A_CHARACTER;
    default:
        return read_escape_letter(reader, byte);
    }
}

/* Whether a character that starts as the reader's does can follow `count` others. */
bool text_takes_part(const struct text_rule *rule, uint32_t state, uint32_t count,
                     struct character_reader reader);

/* Whether the text can still end well after what read_character() gave. Moves `*state` on. */
static inline bool text_takes(const struct text_rule *rule, uint32_t *state, uint32_t count,
                              struct character_reader reader, int32_t character)
{
    if (character < 0)
        return character == PART_OF_CHARACTER && text_takes_part(rule, *state, count, reader);

    const struct dfa_edge *edge =
        dfa_find(&rule->dfa->states[*state], character & ~NEEDLESS_ESCAPE);
    if (!edge || (character & NEEDLESS_ESCAPE && edge->last <= LAST_PRINTABLE))
        return false;
    *state = edge->target;
    return text_is_viable(rule, *state, count + 1);
}
