#include "formats/multipart.h"

#include <stdio.h>
#include <strings.h>

#define FORM_TYPE "multipart/form-data"
#define LINE_BREAK "\r\n"

/* Each of these takes something off the front of a text. */

static struct text take(struct text *text, size_t length)
{
    struct text front = {text->bytes, length};
    *text = (struct text){text->bytes + length, text->length - length};
    return front;
}

/* In any case. */
static bool take_word(struct text *text, const char *word)
{
    size_t length = strlen(word);
    bool is_there = length <= text->length && strncasecmp(text->bytes, word, length) == 0;
    take(text, is_there ? length : 0);
    return is_there;
}

static void take_blanks(struct text *text)
{
    while (take_word(text, " ") || take_word(text, "\t"))
        continue;
}

/* What comes before the mark goes to `front`. False, with nothing taken, if there is no mark. */
static bool take_through(struct text *text, const char *mark, struct text *front)
{
    const char *found = memmem(text->bytes, text->length, mark, strlen(mark));
    if (found) {
        *front = take(text, (size_t)(found - text->bytes));
        take(text, strlen(mark));
    }
    return found != NULL;
}

/* A word, or a quoted string without its quotes. A backslash stays, but hides a quote after it. */
static struct text take_value(struct text *text)
{
    bool is_quoted = take_word(text, "\"");
    size_t length = 0;
    while (length < text->length && !strchr(is_quoted ? "\"" : "; \t", text->bytes[length]))
        length += is_quoted && text->bytes[length] == '\\' && length + 1 < text->length ? 2 : 1;
    return take(text, length);
}

/* Looks through a header's `; key=value` pairs. `bytes` is NULL if the key is not among them. */
static struct text find_parameter(struct text header, const char *key)
{
    for (struct text before; take_through(&header, ";", &before);) {
        take_blanks(&header);
        if (take_word(&header, key) && take_word(&header, "="))
            return take_value(&header);

        while (header.length > 0 && *header.bytes != ';' && *header.bytes != '=')
            take(&header, 1);
        if (take_word(&header, "="))
            take_value(&header);
    }
    return (struct text){0};
}

enum status multipart_begin(struct multipart_reader *reader, const char *content_type,
                            struct text body, struct error *err)
{
    struct text header = text_of(content_type ? content_type : "");
    if (!take_word(&header, FORM_TYPE))
        return fail(err, ST_INVALID,
                    "the body must be " FORM_TYPE ", and its Content-Type is '%.80s'",
                    header.bytes);

    struct text boundary = find_parameter(header, "boundary");
    if (boundary.length == 0 || boundary.length > MAX_BOUNDARY_BYTES)
        return fail(err, ST_INVALID,
                    "the Content-Type must give a boundary of 1 to %d characters; most clients set "
                    "that header by themselves",
                    MAX_BOUNDARY_BYTES);
    snprintf(reader->delimiter, sizeof reader->delimiter, LINE_BREAK "--%.*s", (int)boundary.length,
             boundary.bytes);

    struct text preamble;
    reader->rest = body;
    if (!take_through(&reader->rest, reader->delimiter + strlen(LINE_BREAK), &preamble))
        return fail(err, ST_INVALID, "the form does not hold the boundary of its Content-Type");
    return ST_OK;
}

/* Takes the headers off a part. */
static enum status read_headers(struct form_part *part, struct error *err)
{
    for (struct text line; take_through(&part->content, LINE_BREAK, &line) && line.length > 0;) {
        if (take_word(&line, "Content-Disposition:"))
            part->name = find_parameter(line, "name");

        if (take_word(&line, "Content-Transfer-Encoding:")) {
            take_blanks(&line);
            if (!take_word(&line, "binary") && !take_word(&line, "8bit") &&
                !take_word(&line, "7bit"))
                return fail(err, ST_UNSUPPORTED,
                            "a part of the form has a Content-Transfer-Encoding; send its bytes as "
                            "they are");
        }
    }

    if (!part->name.bytes)
        return fail(err, ST_INVALID, "a part of the form has no name in a Content-Disposition");
    return ST_OK;
}

enum status multipart_next(struct multipart_reader *reader, struct form_part *part,
                           struct error *err)
{
    *part = (struct form_part){0};
    struct text rest = reader->rest;
    if (take_word(&rest, "--"))
        return ST_OK;

    take_blanks(&rest);
    if (!take_word(&rest, LINE_BREAK) || !take_through(&rest, reader->delimiter, &part->content))
        return fail(err, ST_INVALID,
                    "the form is cut short or malformed: each boundary must be on a line of its "
                    "own, which ends with CR LF, and the last must end with '--'");

    reader->rest = rest;
    return read_headers(part, err);
}
