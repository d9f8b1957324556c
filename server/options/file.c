/* file.c: the config file: a NAME = VALUE on each line, where NAME is a flag's without its dashes.
 *
 * inih sees each line only up to its '=', and the value is taken from the line itself. How long a
 * line may be, whether a ';' ends a value and whether an indented line continues the last one are
 * all settled when inih is built, and a file must mean the same with any build. */
#include <ctype.h>
#include <ini.h>
#include <stdlib.h>

#include "base/file.h"
#include "server/options/table.h"

#define NO_BREAK_SPACE "\xC2\xA0"

/* More than any option's name, and less than the 200 bytes that inih usually has for a line. */
#define MAX_NAME_BYTES 120

struct reader {
    struct options *options;
    struct options outranked; /* takes the values that a flag overrides, so that they are checked */
    const bool *is_given;
    bool is_in_file[MAX_OPTIONS];

    char **lines;
    size_t line_count, line_number; /* the last that inih has been given, from 1 */
    size_t failed_number;           /* the line that `status` and `err` are about, or 0 */
    enum status status;
    struct error *err;
};

static char *trim(char *text)
{
    char *end = text + strlen(text);
    while (end > text && isspace((unsigned char)end[-1]))
        *--end = '\0';
    return text + strspn(text, " \t");
}

/* Takes off a comment or quotes. A '#' is part of the value unless a space comes before it. */
static enum status clean_value(char **value, struct error *err)
{
    char *text = trim(*value);
    if (*text != '"' && *text != '\'') {
        char *mark = text;
        while ((mark = strchr(mark, '#')) && mark > text && !isspace((unsigned char)mark[-1]))
            mark++;
        if (mark)
            *mark = '\0';
        *value = trim(text);
        return ST_OK;
    }

    char *closing = strchr(text + 1, *text);
    const char *rest = closing ? trim(closing + 1) : NULL;
    if (!rest || (*rest && *rest != '#'))
        return fail(err, ST_INVALID, "the quotes do not enclose the value");
    *closing = '\0';
    *value = text + 1;
    return ST_OK;
}

/* People also write --max-body-bytes and MAX_BODY_BYTES. */
static enum status find_option(char *name, const struct option **out, struct error *err)
{
    name = trim(name + strspn(name, "-"));
    for (char *at = name; *at; at++)
        *at = (char)(*at == '_' ? '-' : tolower((unsigned char)*at));

    *out = option_find(name);
    if (!*out)
        return fail(err, ST_INVALID, "unknown option '%.60s'", name);
    if ((*out)->type->is_action || strcmp(name, "config") == 0)
        return fail(err, ST_INVALID, "%s cannot be set in a file", name);
    return ST_OK;
}

/* Text from a web page has them, and one would become an unseen part of a name or a path. */
static enum status refuse_no_break_space(const char *line, struct error *err)
{
    if (memmem(line, strcspn(line, "#\"'"), NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)))
        return fail(err, ST_INVALID, "found a no-break space (U+00A0); type a plain one");
    return ST_OK;
}

static enum status refuse_line(const char *line, struct error *err)
{
    TRY(refuse_no_break_space(line, err));
    return fail(err, ST_INVALID, "expected NAME = VALUE, found '%.60s'", line);
}

static enum status read_setting(struct reader *reader, char *line, const char *name,
                                struct error *err)
{
    /* inih also ends a name at a colon. */
    char *value = line + strnlen(line, strlen(name));
    value += strspn(value, " \t\f\v");
    if (*value != '=')
        return refuse_line(line, err);
    TRY(refuse_no_break_space(line, err));
    *value++ = '\0';

    const struct option *option;
    TRY(find_option(line, &option, err));
    TRY(clean_value(&value, err));
    size_t index = (size_t)(option - option_table);
    if (!*value)
        return fail(err, ST_INVALID, "%s has no value", option->name);
    if (reader->is_in_file[index] && !option->type->repeats)
        return fail(err, ST_INVALID, "%s is set twice", option->name);
    reader->is_in_file[index] = true;

    struct options *target = reader->is_given[index] ? &reader->outranked : reader->options;
    enum status status = option->type->set(option, value, target, err);
    if (status != ST_OK)
        error_prefix(err, "%s", option->name);
    return status;
}

static int on_setting(void *context, const char *section, const char *name, const char *no_value)
{
    (void)section, (void)no_value;
    struct reader *reader = context;
    reader->status =
        read_setting(reader, reader->lines[reader->line_number - 1], name, reader->err);
    if (reader->status != ST_OK)
        reader->failed_number = reader->line_number;
    return reader->status == ST_OK;
}

static char *on_line_wanted(char *buffer, int capacity, void *context)
{
    struct reader *reader = context;
    if (reader->failed_number > 0 || reader->line_number == reader->line_count)
        return NULL;

    /* There are no sections, and inih would pass over a heading in silence. */
    const char *line = reader->lines[reader->line_number++];
    if (*line == '[') {
        reader->status = refuse_line(line, reader->err);
        reader->failed_number = reader->line_number;
        return NULL;
    }

    size_t length = strcspn(line, "=");
    snprintf(buffer, (size_t)capacity, "%.*s%.1s\n", (int)MIN(length, MAX_NAME_BYTES), line,
             line + length);
    return buffer;
}

static bool split_lines(struct reader *reader, char *text, struct arena *arena)
{
    while (*text) {
        char *line = text, *end = text + strcspn(text, "\r\n");
        text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';

        reader->lines = arena_grow(arena, reader->lines, reader->line_count, sizeof line);
        if (!reader->lines)
            return false;
        reader->lines[reader->line_count++] = trim(line);
    }
    return true;
}

static enum status read_lines(struct reader *reader, const char *path, char *text, size_t length,
                              struct error *err)
{
    if (strlen(text) < length)
        return fail(err, ST_INVALID, "%s holds a NUL; save it as UTF-8 text", path);
    if (!split_lines(reader, text, &reader->outranked.arena))
        return fail_no_memory(err);

    /* inih goes on past a line that it cannot read, and returns the number of the first. */
    int number = ini_parse_stream(on_line_wanted, reader, on_setting, reader);
    if (number < 0)
        return fail_no_memory(err);
    if (number > 0 && (size_t)number != reader->failed_number) {
        reader->status = refuse_line(reader->lines[number - 1], err);
        reader->failed_number = (size_t)number;
    }

    if (reader->status != ST_OK)
        error_prefix(err, "%s:%zu", path, reader->failed_number);
    return reader->status;
}

enum status options_read_file(struct options *options, const char *path, bool *is_given,
                              struct error *err)
{
    char *text;
    size_t length;
    TRY(file_read_text(path, &text, &length, err));

    struct reader reader = {.options = options, .is_given = is_given, .err = err};
    enum status status = read_lines(&reader, path, text, length, err);
    for (size_t i = 0; i < MAX_OPTIONS; i++)
        is_given[i] |= reader.is_in_file[i];

    options_fini(&reader.outranked);
    free(text);
    return status;
}
