#include "formats/json/file.h"

#include <ctype.h>
#include <float.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/macros.h"

static const char *const bare_words[] = {"NaN", "Infinity", "-Infinity"};

static size_t bare_word_length(const char *text, size_t length)
{
    for (size_t i = 0; i < COUNT_OF(bare_words); i++) {
        size_t word_length = strlen(bare_words[i]);
        if (word_length <= length && memcmp(text, bare_words[i], word_length) == 0)
            return word_length;
    }
    return 0;
}

/* The length of the integer at the start if it is beyond 64 bits, and else 0. */
static size_t huge_integer_length(const char *text, size_t length)
{
    size_t sign = text[0] == '-';
    const char *largest = sign ? "9223372036854775808" : "9223372036854775807";

    size_t end = sign;
    while (end < length && isdigit((unsigned char)text[end]))
        end++;
    if (end < length && (text[end] == '.' || text[end] == 'e' || text[end] == 'E'))
        return 0;

    size_t digits = end - sign;
    if (digits == strlen(largest))
        return memcmp(text + sign, largest, digits) > 0 ? end : 0;
    return digits > strlen(largest) ? end : 0;
}

/* Feeds the text to jansson, with the values that it lacks respelled. */
struct json_feed {
    const char *next, *end;
    bool in_string, escaped;
    bool in_word; /* or in a number */
};

/* An integer with more digits than a double can hold loses the others. */
#define LONGEST_RESPELLING (DBL_MAX_10_EXP + sizeof ".0")

/* Takes the next value if jansson lacks it. Returns how many bytes were written in its place. */
static size_t respell(struct json_feed *feed, char out[LONGEST_RESPELLING])
{
    const char *value = feed->next;
    size_t rest = (size_t)(feed->end - value);

    size_t length = huge_integer_length(value, rest);
    if (length > 0) {
        feed->next += length;
        return (size_t)snprintf(out, LONGEST_RESPELLING, "%.*s.0", (int)MIN(length, DBL_MAX_10_EXP),
                                value);
    }

    /* Padded, so that later columns stay right. */
    length = bare_word_length(value, rest);
    feed->next += length;
    return length > 0 ? (size_t)snprintf(out, LONGEST_RESPELLING, "%-*s", (int)length, "null") : 0;
}

static size_t feed_read(void *buffer, size_t capacity, void *context)
{
    struct json_feed *feed = context;
    char *out = buffer;
    size_t count = 0;

    while (feed->next < feed->end && count + LONGEST_RESPELLING <= capacity) {
        char byte = *feed->next;
        bool in_word = !feed->in_string &&
                       (isalnum((unsigned char)byte) || byte == '.' || byte == '+' || byte == '-');
        size_t written = in_word && !feed->in_word ? respell(feed, out + count) : 0;
        feed->in_word = in_word;
        count += written;
        if (written > 0)
            continue;

        if (byte == '"' && !feed->escaped)
            feed->in_string = !feed->in_string;
        feed->escaped = byte == '\\' && !feed->escaped;
        out[count++] = byte;
        feed->next++;
    }
    return count;
}

json_t *json_text_parse(const char *text, size_t length, size_t flags, json_error_t *problem)
{
    struct json_feed feed = {.next = text, .end = text + length};
    return json_load_callback(feed_read, &feed, flags, problem);
}

static enum status parse(const char *path, const char *text, size_t length, json_t **root,
                         struct error *err)
{
    json_error_t problem;
    *root = json_text_parse(text, length, JSON_ALLOW_NUL, &problem);
    if (*root)
        return ST_OK;

    if (json_ran_out_of_memory(&problem))
        return fail_no_memory(err);
    return fail(err, ST_INVALID, "%s, line %d, column %d: %s", path, problem.line, problem.column,
                problem.text);
}

enum status json_file_read(const char *path, json_t **root, struct error *err)
{
    char *text;
    size_t length;
    TRY(file_read_text(path, &text, &length, err));

    enum status status = parse(path, text, length, root, err);
    free(text);
    return status;
}
