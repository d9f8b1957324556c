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
    size_t longest_bytes;
};

/* Empty strings are left out. */
MUST_CHECK enum status stop_strings_init(struct stop_strings *stops, const struct text *texts,
                                         size_t count, struct arena *arena, struct error *err);

/* Whether the text is part of any of them. */
bool stop_strings_mention(const struct stop_strings *stops, struct text text);

/* A zeroed struct is at the start of a text. */
struct stop_search {
    uint16_t matched[MAX_STOP_STRINGS];
    struct text held; /* a prefix of one of the strings */
    bool has_found;   /* `held` is all of it */
};

/* Returns how many bytes, of those held before and then the new one, can be no part of a stop
 * string now. */
size_t stop_search_add(struct stop_search *search, const struct stop_strings *stops, char byte);
