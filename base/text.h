/* text.h: bytes that someone else owns. They may hold NULs, and need not end with one. */
#pragma once

#include <stddef.h>

struct text {
    const char *bytes;
    size_t length;
};

/* Likewise someone else's. Each string ends with a NUL. */
struct string_list {
    const char **items;
    size_t count;
};
