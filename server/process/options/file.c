/* file.c: the config file: a NAME = VALUE on each line, where NAME is a flag's without its dashes.
 * The lines after a [model NAME] are that model's settings. */
#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "base/file.h"
#include "base/table.h"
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

static enum status find_option(char *name, const struct option **out, struct error *err)
{
    option_respell(name);
    *out = option_find(name);
    if (!*out)
        return fail(err, ST_INVALID, "unknown option '%.60s'", name);
    if ((*out)->type->is_action || strcmp(name, "config") == 0)
        return fail(err, ST_INVALID, "%s cannot be set in a file", name);
    return ST_OK;
}

static enum status set_option(struct config_reader *reader, char *name, char *value,
                              struct error *err)
{
    const struct option *option;
    TRY(find_option(name, &option, err));
    TRY(clean_value(&value, err));
    size_t index = (size_t)(option - option_table);
    if (!*value)
        return fail(err, ST_INVALID, "%s has no value", option->name);
    if (reader->is_in_file[index] && !option->type->repeats)
        return fail(err, ST_INVALID, "%s is set twice", option->name);
    reader->is_in_file[index] = true;

    struct options *target = reader->is_given[index] ? &reader->outranked : reader->options;
    target->file_hashes[index] = hash_bytes(target->file_hashes[index], value, strlen(value) + 1);
    enum status status = option->type->set(option, value, target, err);
    if (status != ST_OK)
        error_prefix(err, "%s", option->name);
    return status;
}

/* Sections */

static bool is_heading(const char *line)
{
    if (*line != '[')
        return false;
    line += 1 + strspn(line + 1, " \t");
    return strncasecmp(line, "model", strlen("model")) == 0 &&
           strchr(" \t]", line[strlen("model")]);
}

/* A name may hold brackets, and needs quotes only if it has a '#' after one. */
static enum status read_name(char *heading, char **name, struct error *err)
{
    *name = heading + 1 + strspn(heading + 1, " \t") + strlen("model");
    char *start = *name + strspn(*name, " \t");
    char *end = *start == '"' || *start == '\'' ? strchr(start + 1, *start) : start;
    for (; end && (end = strchr(end, ']')); end++) {
        char after = end[1 + strspn(end + 1, " \t")];
        if (after == '\0' || after == '#')
            break;
    }
    if (!end || end == start)
        return fail(err, ST_INVALID, "expected [model NAME], found '%.60s'", heading);

    *end = '\0';
    *name = trim(start);
    return *start == '"' || *start == '\'' ? clean_value(name, err) : ST_OK;
}

static enum status begin_section(struct options *options, char *heading, struct error *err)
{
    struct model_list *list = &options->models;
    char *name;
    TRY(read_name(heading, &name, err));
    for (size_t i = 0; i < list->section_count; i++)
        if (strcmp(list->sections[i].name, name) == 0)
            return fail(err, ST_INVALID, "model '%.200s' has two sections", name);

    struct model_section section = {.name = arena_strdup(&options->arena, name)};
    struct model_section *sections =
        arena_grow(&options->arena, list->sections, list->section_count, sizeof section);
    if (!sections || !section.name)
        return fail_no_memory(err);
    list->sections = sections;
    sections[list->section_count++] = section;
    return ST_OK;
}

static enum status set_in_section(struct options *options, const char *name, char *value,
                                  struct error *err)
{
    struct model_section *section = &options->models.sections[options->models.section_count - 1];
    size_t key;
    TRY(model_key_find(name, &key, err));
    TRY(clean_value(&value, err));
    return model_settings_set(&section->settings, key, value, &options->arena, err);
}

/* Lines */

static enum status read_line(struct config_reader *reader, char *line, struct error *err)
{
    line = trim(line);
    if (!*line || *line == '#' || *line == ';')
        return ST_OK;

    /* Text from a web page has them, and one would become an unseen part of a name or a path. */
    if (memmem(line, strcspn(line, "#\"'"), NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)))
        return fail(err, ST_INVALID, "found a no-break space (U+00A0); type a plain one");
    if (is_heading(line))
        return begin_section(reader->options, line, err);

    char *value = strchr(line, '=');
    if (!value)
        return fail(err, ST_INVALID, "expected NAME = VALUE, found '%.60s'%s", line,
                    *line == '[' ? "; a section is [model NAME]" : "");
    *value++ = '\0';

    /* People also write a flag's dashes. */
    char *name = trim(line + strspn(line, "-"));
    return reader->options->models.section_count > 0
               ? set_in_section(reader->options, name, value, err)
               : set_option(reader, name, value, err);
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
