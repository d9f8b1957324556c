#include "clients/tensorctl/texts.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

#include "formats/json/file.h"

/* Other fields may hold integers of any size. */
#define JSON_FLAGS (JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL)

bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

bool has_json_extension(const char *path)
{
    return has_extension(path, ".jsonl") || has_extension(path, ".ndjson");
}

enum status texts_open(struct texts *texts, const char *path, const struct arguments *arguments,
                       enum blank_rule blank_rule, struct error *err)
{
    *texts = (struct texts){.field = arguments->values[FLAG_FIELD], .blank_rule = blank_rule};

    if (arguments->values[FLAG_INPUT_FORMAT])
        texts->format =
            arguments_equal(arguments, FLAG_INPUT_FORMAT, "text") ? TEXTS_PLAIN : TEXTS_JSON;
    else if (has_extension(path, ".csv") || has_extension(path, ".tsv"))
        return fail(err, ST_INVALID,
                    "%s is a table; save its column of texts as a text or JSON Lines file, or give "
                    "--input-format text to take each line whole",
                    path);
    else if (arguments->given & FLAG_BIT(FIELD) || has_json_extension(path) ||
             has_extension(path, ".json"))
        texts->format = TEXTS_JSON;
    else if (has_extension(path, ".txt") || blank_rule == BLANK_KEEP)
        texts->format = TEXTS_PLAIN;

    return lines_open(&texts->lines, path, err);
}

void texts_close(struct texts *texts)
{
    lines_close(&texts->lines);
}

/* An object is JSON beyond doubt, but a quoted string could be prose. */
static enum status decide_format(struct texts *texts, struct error *err)
{
    const struct bytes *line = &texts->lines.line;
    json_t *value = json_text_parse(line->data, line->length, JSON_FLAGS, NULL);
    bool is_string = json_is_string(value);
    texts->format = json_is_object(value) ? TEXTS_JSON : TEXTS_PLAIN;
    json_decref(value);

    if (is_string)
        return fail(err, ST_INVALID,
                    "it could be JSON or text in quotes; give --input-format jsonl or text");
    return ST_OK;
}

static enum status refuse_object(const struct texts *texts, json_t *object, struct error *err)
{
    if (json_object_get(object, texts->field))
        return fail(err, ST_INVALID, "\"%s\" is not a string", texts->field);

    error_set(err, "the object has no \"%s\"; --field can name another of its keys:", texts->field);
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        error_append(err, " \"%s\"", json_object_iter_key(at));
    return ST_INVALID;
}

static enum status parse_json(const struct texts *texts, json_t **text, struct error *err)
{
    json_error_t problem;
    const struct bytes *line = &texts->lines.line;
    json_t *value = json_text_parse(line->data, line->length, JSON_FLAGS, &problem);
    if (!value)
        return fail(err, ST_INVALID, "%s; JSON Lines has one whole string or object on each line",
                    problem.text);

    enum status status = ST_OK;
    json_t *string = json_is_object(value) ? json_object_get(value, texts->field) : value;
    if (json_is_string(string))
        *text = json_incref(string);
    else if (json_is_object(value))
        status = refuse_object(texts, value, err);
    else
        status = fail(err, ST_INVALID, "it is not a string or an object%s",
                      json_is_array(value) ? "; `jq -c '.[]'` turns a list into JSON Lines" : "");
    json_decref(value);
    return status;
}

static enum status parse(struct texts *texts, json_t **text, struct error *err)
{
    if (texts->format == TEXTS_UNDECIDED)
        TRY(decide_format(texts, err));
    if (texts->format == TEXTS_JSON)
        return parse_json(texts, text, err);

    *text = json_stringn_nocheck(texts->lines.line.data, texts->lines.line.length);
    return *text ? ST_OK : fail_no_memory(err);
}

static enum status skip_blanks(struct texts *texts, bool *found, struct error *err)
{
    const struct bytes *line = &texts->lines.line;
    bool keeps = texts->blank_rule == BLANK_KEEP && texts->format == TEXTS_PLAIN;

    for (;;) {
        TRY(lines_next(&texts->lines, found, err));
        if (!*found || keeps || strspn(line->data, " \t\f\v") < line->length)
            return ST_OK;
        if (texts->first_blank == 0)
            texts->first_blank = texts->lines.number;
    }
}

enum status texts_next(struct texts *texts, json_t **text, struct error *err)
{
    const struct lines *lines = &texts->lines;
    *text = NULL;

    bool found;
    TRY(skip_blanks(texts, &found, err));
    if (!found)
        return texts->count > 0 ? ST_OK : fail(err, ST_INVALID, "%s has no texts", lines->name);

    enum status status = parse(texts, text, err);
    if (status != ST_OK) {
        error_prefix(err, "%s, line %" PRIu64, lines->name, lines->number);
        return status;
    }

    texts->count++;
    texts->hash = XXH3_64bits_withSeed(json_string_value(*text), json_string_length(*text),
                                       texts->hash + lines->number);
    if (texts->first_blank == 0 || texts->blank_rule != BLANK_REFUSE || texts->format == TEXTS_JSON)
        return ST_OK;

    json_decref(*text);
    *text = NULL;
    return fail(err, ST_INVALID,
                "%s, line %" PRIu64 ": it is blank, and a .npy file has no line numbers. Give "
                "--blank-lines keep for a row for each line, or --blank-lines skip",
                lines->name, texts->first_blank);
}

enum status texts_skip_to(struct texts *texts, uint64_t count, struct error *err)
{
    while (texts->count < count) {
        json_t *text;
        TRY(texts_next(texts, &text, err));
        if (!text)
            break;
        json_decref(text);
    }
    return ST_OK;
}
