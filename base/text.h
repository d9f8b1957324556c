/* text.h: bytes that someone else owns. They may hold NULs, and need not end with one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

struct text {
    const char *bytes;
    size_t length;
};

static inline struct text text_of(const char *string)
{
    return (struct text){string, strlen(string)};
}

static inline bool texts_equal(struct text a, struct text b)
{
    return a.length == b.length && (a.length == 0 || memcmp(a.bytes, b.bytes, a.length) == 0);
}

static inline bool text_equals(struct text text, const char *string)
{
    return texts_equal(text, text_of(string));
}

/* Likewise someone else's. Each string ends with a NUL. */
struct string_list {
    const char **items;
    size_t count;
};
