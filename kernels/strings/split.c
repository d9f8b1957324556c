/* split.c: cuts strings into lists of pieces, which point into them. */
#include <stdlib.h>

#include "base/macros.h"
#include "base/utf8.h"
#include "kernels/reference/walk.h"
#include "kernels/strings/re2.h"
#include "kernels/strings/strings.h"

/* The pieces of the string that is being split. */
struct piece_list {
    struct string_work *work;
    const struct split_attrs *attrs;
    struct text *pieces;
    size_t count, capacity;
};

static enum status add_piece(struct piece_list *list, struct text piece)
{
    struct string_work *work = list->work;
    if (list->count == list->capacity) {
        TRY(string_store_check(work->call->strings, list->count * sizeof piece, &work->err));
        size_t capacity = MAX(2 * list->capacity, 64);
        struct text *larger = realloc(list->pieces, capacity * sizeof piece);
        if (!larger)
            return fail_no_memory(&work->err);
        list->pieces = larger;
        list->capacity = capacity;
    }

    list->pieces[list->count++] = piece;
    return work_report(work, sizeof piece + piece.length);
}

static struct text part_of(struct text text, size_t begin, size_t end)
{
    return (struct text){text.bytes + begin, end - begin};
}

static bool may_cut(const struct piece_list *list)
{
    return (int64_t)list->count < list->attrs->most_cuts;
}

static enum status split_at_delimiter(struct piece_list *list, struct text text)
{
    const struct text *delimiter = list->work->call->in[1].data;
    size_t begin = 0;
    while (may_cut(list)) {
        const char *found =
            memmem(text.bytes + begin, text.length - begin, delimiter->bytes, delimiter->length);
        if (!found)
            break;

        size_t end = (size_t)(found - text.bytes);
        TRY(add_piece(list, part_of(text, begin, end)));
        begin = end + delimiter->length;
    }
    return add_piece(list, part_of(text, begin, text.length));
}

static bool is_space(char byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static enum status split_at_spaces(struct piece_list *list, struct text text)
{
    while (text.length > 0 && is_space(text.bytes[text.length - 1]))
        text.length--;

    for (size_t end = 0; end < text.length;) {
        size_t begin = end;
        while (is_space(text.bytes[begin]))
            begin++;

        end = may_cut(list) ? begin : text.length;
        while (end < text.length && !is_space(text.bytes[end]))
            end++;
        TRY(add_piece(list, part_of(text, begin, end)));
    }
    return ST_OK;
}

static size_t after_character(struct text text, size_t position)
{
    return position + (position < text.length ? utf8_width(text.bytes[position]) : 1);
}

static enum status split_characters(struct piece_list *list, struct text text)
{
    for (size_t begin = 0; begin < text.length; begin = after_character(text, begin))
        TRY(add_piece(list, part_of(text, begin, after_character(text, begin))));
    return ST_OK;
}

static bool is_long_enough(const struct piece_list *list, struct text piece)
{
    return (int64_t)utf8_count(piece.bytes, piece.length) >= list->attrs->least_characters;
}

static enum status split_matches(struct piece_list *list, struct text text)
{
    for (size_t position = 0; position < text.length;) {
        struct text match;
        TRY(re2_find(list->work, 0, text, position, &match));
        if (!match.bytes)
            break;

        size_t begin = (size_t)(match.bytes - text.bytes);
        bool is_kept = is_long_enough(list, match);
        if (is_kept)
            TRY(add_piece(list, match));
        position = is_kept ? begin + match.length : after_character(text, begin);
    }
    return ST_OK;
}

/* What one pattern leaves, the next one cuts. An empty match cuts out the character after it. */
static enum status split_by_pattern(struct piece_list *list, struct text text, int64_t pattern)
{
    if (!is_long_enough(list, text))
        return ST_OK;
    if (pattern == list->work->call->in[1].shape.dims[0])
        return add_piece(list, text);

    for (size_t begin = 0; begin < text.length;) {
        struct text match;
        TRY(re2_find(list->work, (size_t)pattern, text, begin, &match));

        size_t end = match.bytes ? (size_t)(match.bytes - text.bytes) : text.length;
        TRY(split_by_pattern(list, part_of(text, begin, end), pattern + 1));
        begin = match.length > 0 ? end + match.length : after_character(text, end);
    }
    return ST_OK;
}

static enum status split_at_matches(struct piece_list *list, struct text text)
{
    return split_by_pattern(list, text, 0);
}

static const struct {
    enum status (*split)(struct piece_list *list, struct text text);
    bool needs_utf8, has_patterns;
} methods[] = {
    [SPLIT_AT_DELIMITER] = {split_at_delimiter, false, false},
    [SPLIT_AT_SPACES] = {split_at_spaces, false, false},
    [SPLIT_CHARACTERS] = {split_characters, true, false},
    [SPLIT_MATCHES] = {split_matches, true, true},
    [SPLIT_AT_MATCHES] = {split_at_matches, true, true},
};

static enum status make_list(struct piece_list *list, struct text text, struct text *out)
{
    const struct split_attrs *attrs = list->attrs;
    TRY(work_report(list->work, sizeof text + text.length));
    if (methods[attrs->method].needs_utf8)
        TRY(work_require_utf8(list->work, text));

    list->count = 0;
    if (attrs->has_marks)
        TRY(add_piece(list, text_of("\x02")));
    if (text.length > 0)
        TRY(methods[attrs->method].split(list, text));
    if (attrs->has_marks)
        TRY(add_piece(list, text_of("\x03")));

    void *bytes;
    size_t size_bytes = list->count * sizeof *list->pieces;
    TRY(work_take(list->work, size_bytes, &bytes));
    *out = (struct text){size_bytes ? memcpy(bytes, list->pieces, size_bytes) : bytes, size_bytes};
    return ST_OK;
}

static enum status make_lists(struct piece_list *list)
{
    const struct call *call = list->work->call;
    struct tensor views[] = {call->out[0], call->out[1], call->in[0]};

    struct walk walk;
    for (walk_elements(&walk, views, 3); walk.left > 0; walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            const struct text *text = row_address(&walk.row[2], i);
            TRY(make_list(list, *text, row_address(&walk.row[0], i)));
            row_store_int(&walk.row[1], i, (int64_t)list->count);
        }
    }
    return ST_OK;
}

static enum status split_call(struct string_work *work)
{
    struct piece_list list = {.work = work, .attrs = &work->call->attrs->split};
    enum status status = make_lists(&list);
    free(list.pieces);
    return status;
}

static enum status split_prepare(struct device *device, const struct call *signature, void **state,
                                 struct error *err)
{
    (void)device;
    struct re2_set *patterns = NULL;
    if (methods[signature->attrs->split.method].has_patterns)
        TRY(re2_compile(&signature->in[1], false, &patterns, err));
    *state = patterns;
    return ST_OK;
}

static enum status split_run(const struct launch *launch, struct error *err)
{
    (void)err;
    return work_on_calls(launch, split_call);
}

const struct kernel split_strings_kernel = {"split_strings", "host", .prepare = split_prepare,
                                            .release = re2_release, .run = split_run};

static enum status spread_call(struct string_work *work)
{
    const struct tensor *lists = &work->call->in[0], *y = &work->call->out[0];
    const struct text *fill = work->call->in[1].data;
    int rank = lists->shape.rank;

    for (int64_t at = 0; at < shape_elements(&lists->shape); at++) {
        struct text list = ((const struct text *)lists->data)[tensor_offset(lists, rank, at)];
        const struct text *pieces = (const void *)list.bytes;
        struct row row = row_at(y, tensor_offset(y, rank, at));
        for (int64_t i = 0; i < y->shape.dims[rank]; i++)
            *(struct text *)row_address(&row, i) =
                (size_t)i < list.length / sizeof *pieces ? pieces[i] : *fill;
    }
    return ST_OK;
}

static enum status spread_run(const struct launch *launch, struct error *err)
{
    (void)err;
    return work_on_calls(launch, spread_call);
}

const struct kernel spread_lists_kernel = {"spread_lists", "host", .run = spread_run};
