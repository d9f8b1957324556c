/* stops.h: finds stop strings in a text that comes a byte at a time, and holds back what may be the
 * start of one. The one that ends first wins, and among those the longest. */
#pragma once

#include "models/generation/request.h"

struct stop_string {
    struct text text;

    /* For each prefix, by its length: the longest shorter prefix that it ends with. */
    uint16_t *borders;
};

struct stop_strings {
    struct stop_string *items;
    size_t count;
};

/* Empty strings are left out. */
MUST_CHECK enum status stop_strings_init(struct stop_strings *stops, const struct text *texts,
                                         size_t count, struct arena *arena, struct error *err);

/* A zeroed struct is at the start of a text. */
struct stop_search {
    uint16_t matched[MAX_STOP_STRINGS];
    struct text held; /* a prefix of one of the strings */
    bool has_found;   /* `held` is all of it */
};

/* Returns the bytes held before that can be no part of a stop string now. If nothing is held
 * afterwards, the same goes for the new byte. */
struct text stop_search_add(struct stop_search *search, const struct stop_strings *stops,
                            char byte);
