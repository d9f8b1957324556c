#include "base/json_file.h"

#include <stdbool.h>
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

/* Feeds the text to jansson, with "null" for each bare word outside a string. */
struct feed {
    const char *next, *end;
    bool in_string, escaped;
};

static size_t feed_read(void *buffer, size_t capacity, void *context)
{
    struct feed *feed = context;
    char *out = buffer;
    size_t count = 0;

    while (feed->next < feed->end && count + sizeof "-Infinity" <= capacity) {
        char byte = *feed->next;
        if (!feed->in_string && (byte == 'N' || byte == 'I' || byte == '-')) {
            size_t length = bare_word_length(feed->next, (size_t)(feed->end - feed->next));
            if (length > 0) {
                /* Padded, so that later columns stay right. */
                size_t padded = MAX(length, strlen("null"));
                memcpy(out + count, "null     ", padded);
                count += padded;
                feed->next += length;
                continue;
            }
        }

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
    struct feed feed = {.next = text, .end = text + length};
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
