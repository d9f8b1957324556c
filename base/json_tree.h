/* json_tree.h: builds jansson's trees with one check for memory, at the end. */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* A string of any bytes. Whoever writes the tree must mend what is not UTF-8. */
static inline json_t *json_any_string(const char *text)
{
    return json_string_nocheck(text);
}

static inline json_t *json_count(uint64_t count)
{
    return json_integer((json_int_t)count);
}

/* These take the value. If they fail, they release `*container` and make it NULL. */

static inline void json_push(json_t **container, json_t *value)
{
    if (json_array_append_new(*container, value) != 0) {
        json_decref(*container);
        *container = NULL;
    }
}

static inline void json_put(json_t **container, const char *key, json_t *value)
{
    if (json_object_set_new(*container, key, value) != 0) {
        json_decref(*container);
        *container = NULL;
    }
}
