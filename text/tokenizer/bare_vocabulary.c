#include "text/tokenizer/bare_vocabulary.h"

#include <stdlib.h>

#include "base/file.h"
#include "formats/json/file.h"
#include "text/tokenizer/scratch.h"
#include "text/tokenizer/unicode.h"

/* Returns 0, or -1 if there is no memory. */
typedef int line_reader(struct text line, size_t index, json_t *target);

static enum status split_lines(const char *path, struct text rest, line_reader *take_line,
                               json_t *target, struct error *err)
{
    for (size_t index = 0; rest.length > 0; index++) {
        const char *newline = memchr(rest.bytes, '\n', rest.length);
        struct text line = {rest.bytes, newline ? (size_t)(newline - rest.bytes) : rest.length};
        size_t taken = line.length + (newline != NULL);
        rest = (struct text){rest.bytes + taken, rest.length - taken};

        line.length -= line.length > 0 && line.bytes[line.length - 1] == '\r';
        const char *problem = NULL;
        if (utf8_valid_length(line.bytes, line.length) < line.length ||
            memchr(line.bytes, '\0', line.length))
            problem = "is not UTF-8 text";
        else if (memchr(line.bytes, '\r', line.length))
            problem = "holds a carriage return; lines must end in LF or CRLF";
        if (problem)
            return fail(err, ST_INVALID, "%s, line %zu %s", path, index + 1, problem);
        if (take_line(line, index, target) != 0)
            return fail_no_memory(err);
    }
    return ST_OK;
}

static enum status read_lines(const char *folder, const char *file, line_reader *take_line,
                              json_t *target, struct error *err)
{
    char path[PATH_MAX];
    char *bytes;
    size_t length;
    TRY(path_write(path, folder, file, err));
    TRY(file_read_text(path, &bytes, &length, err));

    enum status status = split_lines(path, (struct text){bytes, length}, take_line, target, err);
    free(bytes);
    return status;
}

/* Every line is a token, whose id is its place, even if it is blank. */
static int take_token(struct text line, size_t index, json_t *tokens)
{
    line.length = unicode_skip_whitespace_back(line, line.length, 0);
    return json_object_setn_new(tokens, line.bytes, line.length, json_integer((json_int_t)index));
}

static int take_merge(struct text line, size_t index, json_t *merges)
{
    if (line.length == 0 || (index == 0 && text_starts_with(line, TEXT("#version"))))
        return 0;
    return json_array_append_new(merges, json_stringn(line.bytes, line.length));
}

enum status bare_wordpiece_read(const char *folder, json_t *model, struct error *err)
{
    TRY(spec_put(model, "vocab", json_object(), err));
    return read_lines(folder, "vocab.txt", take_token, spec_get(model, "vocab"), err);
}

enum status bare_bpe_read(const char *folder, json_t *model, struct error *err)
{
    char path[PATH_MAX];
    json_t *tokens;
    TRY(path_write(path, folder, "vocab.json", err));
    TRY(json_file_read(path, &tokens, err));
    TRY(spec_put(model, "vocab", tokens, err));

    TRY(spec_put(model, "merges", json_array(), err));
    enum status status =
        read_lines(folder, "merges.txt", take_merge, spec_get(model, "merges"), err);
    if (status == ST_NOT_FOUND)
        return fail(err, ST_INVALID, "%s has vocab.json, but no merges.txt", folder);
    return status;
}
