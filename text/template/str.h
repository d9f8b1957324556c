/* str.h: Python's strings. Each is valid UTF-8, and knows how many characters it has and which of
 * its bytes are literal. Positions count bytes, and indices count characters. */
#pragma once

#include "text/template/object.h"
#include "text/template/store.h"

#define STR_NOWHERE SIZE_MAX

/* These two refer to the bytes, and do not copy them. The second is the template's own text. */
struct object str_make(struct text text, bool is_literal);
struct object str_own(const char *string);

/* Fails for anything but a plain string. */
struct object str_need(struct jinja *jinja, struct object object);

static inline struct stored_span str_span(struct object string)
{
    return (struct stored_span){object_text(string), string.store, string.is_literal};
}

bool str_has_literal(struct object string);

size_t str_offset(struct jinja *jinja, struct object string, size_t index);
struct object str_part(struct jinja *jinja, struct object string, size_t begin, size_t end);

struct object str_join(struct jinja *jinja, struct object left, struct object right);
struct object str_join_all(struct jinja *jinja, struct object strings, struct object separator);
void str_append(struct jinja *jinja, struct object *string, struct object more);

/* Copies the bytes, which need not last. */
void str_append_text(struct jinja *jinja, struct object *string, struct text more, bool is_literal);

/* The first place from `position` on, and the last that ends by `end`. */
size_t str_find(struct jinja *jinja, struct object string, size_t position, struct text wanted);
size_t str_find_last(struct jinja *jinja, struct object string, size_t end, struct text wanted);

/* A negative limit is none. */
struct object str_replace(struct jinja *jinja, struct object string, struct object old,
                          struct object new, int64_t limit);

bool str_is_space(int32_t character);

enum str_sides {
    STR_LEFT = 1,
    STR_RIGHT = 2,
    STR_BOTH = STR_LEFT | STR_RIGHT,
};

/* Strips white space, unless characters are given. */
struct object str_strip(struct jinja *jinja, struct object string, struct object characters,
                        enum str_sides sides);

/* Where the line at `*position` ends. Moves past its break. */
size_t str_line_end(struct jinja *jinja, struct object string, size_t *position);

/* Writes what the character at `position` becomes and returns its length, or 0 if it stays. */
#define STR_REWRITE_BYTES 16
typedef size_t str_rewrite_fn(struct jinja *jinja, struct text text, size_t position, int variant,
                              char out[STR_REWRITE_BYTES]);

/* What a character becomes has the origin of that character. */
void str_append_rewritten(struct jinja *jinja, struct object *string, struct object more,
                          str_rewrite_fn *rewrite, int variant);

/* casing.c */

enum str_casing {
    CASING_LOWER,
    CASING_UPPER,
    CASING_CAPITALIZE,
    CASING_TITLE,
};

struct object str_recase(struct jinja *jinja, struct object string, enum str_casing casing);

/* format.c */

/* `format % values` and `format.format(*values, **named)`. */
struct object str_format_percent(struct jinja *jinja, struct object format, struct object values);
struct object str_format_braces(struct jinja *jinja, struct object format, struct object values,
                                const struct dict *named);
