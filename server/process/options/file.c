/* file.c: the config file: a NAME = VALUE on each line, where NAME is a flag's without its dashes.
 */
#include <ctype.h>
#include <stdlib.h>

#include "base/file.h"
#include "server/process/options/table.h"

#define NO_BREAK_SPACE "\xC2\xA0"

struct config_reader {
    struct options *options;
    struct options outranked; /* takes the values that a flag overrides, so that they are checked */
    const bool *is_given;
    bool is_in_file[MAX_OPTIONS];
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

static enum status read_line(struct config_reader *reader, char *line, struct error *err)
{
    line = trim(line);
    if (!*line || *line == '#' || *line == ';')
        return ST_OK;

    /* Text from a web page has them, and one would become an unseen part of a name or a path. */
    if (memmem(line, strcspn(line, "#\"'"), NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)))
        return fail(err, ST_INVALID, "found a no-break space (U+00A0); type a plain one");

    char *value = strchr(line, '=');
    if (!value)
        return fail(err, ST_INVALID, "expected NAME = VALUE, found '%.60s'", line);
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

static enum status read_lines(struct config_reader *reader, const char *path, char *text,
                              size_t length, struct error *err)
{
    if (strlen(text) < length)
        return fail(err, ST_INVALID, "%s holds a NUL; save it as UTF-8 text", path);

    for (size_t number = 1; *text; number++) {
        char *line = text, *end = text + strcspn(text, "\r\n");
        text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';

        enum status status = read_line(reader, line, err);
        if (status != ST_OK) {
            error_prefix(err, "%s:%zu", path, number);
            return status;
        }
    }
    return ST_OK;
}

enum status options_read_file(struct options *options, const char *path, bool *is_given,
                              struct error *err)
{
    char *text;
    size_t length;
    TRY(file_read_text(path, &text, &length, err));

    struct config_reader reader = {.options = options, .is_given = is_given};
    enum status status = read_lines(&reader, path, text, length, err);
    for (size_t i = 0; i < MAX_OPTIONS; i++)
        is_given[i] |= reader.is_in_file[i];

    options_fini(&reader.outranked);
    free(text);
    return status;
}
