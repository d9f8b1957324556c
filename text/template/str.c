#include "text/template/str.h"

#include "base/utf8.h"

/* How many bytes can be decoded in the time of one step. */
#define DECODED_BYTES_PER_STEP 4

struct object str_make(struct text text, bool is_literal)
{
    return (struct object){
        .kind = OBJECT_STRING,
        .is_literal = is_literal,
        .count = (uint32_t)utf8_count(text.bytes, text.length),
        .bytes = text.length > 0 ? text.bytes : "",
        .length = text.length,
    };
}

struct object str_own(const char *string)
{
    return str_make(text_of(string), false);
}

struct object str_need(struct jinja *jinja, struct object object)
{
    if (object.kind != OBJECT_STRING || object.is_markup)
        object_reject(jinja, object, "a string");
    return object;
}

bool str_has_literal(struct object string)
{
    struct stored_span span = str_span(string);
    return string.length > 0 &&
           (store_is_literal(span, 0) || store_origin_end(span, 0) < string.length);
}

/* Parts. Each walks the shorter way, so that taking a little off a long string is quick. */

size_t str_offset(struct jinja *jinja, struct object string, size_t index)
{
    if (string.count == string.length)
        return index;

    bool is_near_start = index <= string.count / 2;
    size_t position = is_near_start ? 0 : string.length;
    size_t distance = is_near_start ? index : string.count - index;
    jinja_spend(jinja, distance / DECODED_BYTES_PER_STEP);
    for (size_t i = 0; i < distance; i++)
        (is_near_start ? utf8_next : utf8_previous)(string.bytes, &position);
    return position;
}

static size_t count_between(struct jinja *jinja, struct object string, size_t begin, size_t end)
{
    if (string.count == string.length)
        return end - begin;

    jinja_spend(jinja, (end - begin) / DECODED_BYTES_PER_STEP);
    return utf8_count(string.bytes + begin, end - begin);
}

struct object str_part(struct jinja *jinja, struct object string, size_t begin, size_t end)
{
    size_t count = end - begin <= string.length / 2
                       ? count_between(jinja, string, begin, end)
                       : string.count - count_between(jinja, string, 0, begin) -
                             count_between(jinja, string, end, string.length);
    jinja_spend(jinja, 1);
    string.count = (uint32_t)count;
    string.bytes += begin;
    string.length = end - begin;
    return string;
}

/* Joining */

static struct object join_in_store(struct jinja *jinja, struct object left, struct object right)
{
    struct stored_span span = store_join(jinja, str_span(left), str_span(right));
    return (struct object){
        .kind = OBJECT_STRING,
        .count = left.count + right.count,
        .bytes = span.text.bytes,
        .length = span.text.length,
        .store = span.store,
    };
}

struct object str_join(struct jinja *jinja, struct object left, struct object right)
{
    jinja_spend(jinja, 1);
    left.is_markup = right.is_markup = false;
    if (left.length == 0 || right.length == 0)
        return left.length == 0 ? right : left;
    return join_in_store(jinja, left, right);
}

void str_append(struct jinja *jinja, struct object *string, struct object more)
{
    *string = str_join(jinja, *string, more);
}

void str_append_text(struct jinja *jinja, struct object *string, struct text more, bool is_literal)
{
    *string = join_in_store(jinja, *string, str_make(more, is_literal));
}

struct object str_join_all(struct jinja *jinja, struct object strings, struct object separator)
{
    struct object joined = str_own("");
    for (size_t i = 0; i < strings.count; i++) {
        if (strings.items[i].kind != OBJECT_STRING)
            object_reject(jinja, strings.items[i], "a string to join");
        if (i > 0)
            str_append(jinja, &joined, separator);
        str_append(jinja, &joined, strings.items[i]);
    }
    return joined;
}

void str_append_rewritten(struct jinja *jinja, struct object *string, struct object more,
                          str_rewrite_fn *rewrite, int variant)
{
    size_t done = 0;
    jinja_spend(jinja, more.count);
    for (size_t at = 0; at < more.length; at += utf8_width(more.bytes[at])) {
        char bytes[STR_REWRITE_BYTES];
        size_t length = rewrite(jinja, object_text(more), at, variant, bytes);
        if (length == 0)
            continue;

        str_append(jinja, string, str_part(jinja, more, done, at));
        str_append_text(jinja, string, (struct text){bytes, length},
                        store_is_literal(str_span(more), at));
        done = at + utf8_width(more.bytes[at]);
    }
    str_append(jinja, string, str_part(jinja, more, done, more.length));
}

/* Searching */

size_t str_find(struct jinja *jinja, struct object string, size_t position, struct text wanted)
{
    const char *from = string.bytes + position;
    const char *found = memmem(from, string.length - position, wanted.bytes, wanted.length);
    size_t end = found ? (size_t)(found - string.bytes) + wanted.length : string.length;
    jinja_spend(jinja, 2 + (end - position) / DECODED_BYTES_PER_STEP);
    return found ? (size_t)(found - string.bytes) : STR_NOWHERE;
}

size_t str_find_last(struct jinja *jinja, struct object string, size_t end, struct text wanted)
{
    for (; end >= wanted.length; end--) {
        jinja_spend_bytes(jinja, wanted.length);
        if (memcmp(string.bytes + end - wanted.length, wanted.bytes, wanted.length) == 0)
            return end - wanted.length;
    }
    return STR_NOWHERE;
}

struct object str_replace(struct jinja *jinja, struct object string, struct object old,
                          struct object new, int64_t limit)
{
    struct object result = str_own("");
    size_t done = 0;
    for (size_t from = 0; limit != 0 && from <= string.length; limit -= limit > 0) {
        size_t found = str_find(jinja, string, from, object_text(old));
        if (found == STR_NOWHERE)
            break;

        str_append(jinja, &result, str_part(jinja, string, done, found));
        str_append(jinja, &result, new);
        from = done = found + old.length;
        if (old.length == 0) /* it matches before each character, and at the end */
            from += found < string.length ? utf8_width(string.bytes[found]) : 1;
    }
    return str_join(jinja, result, str_part(jinja, string, done, string.length));
}

/* White space and lines */

static bool is_line_break(int32_t character)
{
    return ('\n' <= character && character <= '\r') || (0x1C <= character && character <= 0x1E) ||
           character == 0x85 || character == 0x2028 || character == 0x2029;
}

bool str_is_space(int32_t character)
{
    return character == ' ' || character == '\t' || is_line_break(character) || character == 0x1F ||
           character == 0xA0 || character == 0x1680 ||
           (0x2000 <= character && character <= 0x200A) || character == 0x202F ||
           character == 0x205F || character == 0x3000;
}

static bool is_stripped(struct jinja *jinja, int32_t character, struct object characters)
{
    jinja_spend(jinja, 1);
    if (!object_is_given(characters))
        return str_is_space(character);

    char bytes[UTF8_MAX_BYTES];
    struct text wanted = {bytes, utf8_encode(character, bytes)};
    return str_find(jinja, characters, 0, wanted) != STR_NOWHERE;
}

struct object str_strip(struct jinja *jinja, struct object string, struct object characters,
                        enum str_sides sides)
{
    if (object_is_given(characters))
        str_need(jinja, characters);

    size_t begin = 0;
    size_t end = string.length;
    while (sides & STR_LEFT && begin < end &&
           is_stripped(jinja, utf8_at(string.bytes, begin), characters))
        utf8_next(string.bytes, &begin);
    while (sides & STR_RIGHT && begin < end &&
           is_stripped(jinja, utf8_before(string.bytes, end), characters))
        utf8_previous(string.bytes, &end);
    return str_part(jinja, string, begin, end);
}

size_t str_line_end(struct jinja *jinja, struct object string, size_t *position)
{
    while (*position < string.length) {
        jinja_spend(jinja, 1);
        size_t end = *position;
        int32_t character = utf8_next(string.bytes, position);
        if (character == '\r' && *position < string.length && string.bytes[*position] == '\n')
            ++*position;
        if (is_line_break(character))
            return end;
    }
    return string.length;
}
