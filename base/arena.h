/* arena.h: memory that is allocated piece by piece and freed all at once.
 *
 * A zeroed struct is an empty arena. One thread uses an arena at a time. Allocation returns NULL
 * on failure, and arena_fail() then words the reason. A size of 0 still gives a pointer. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

struct quota;

struct arena {
    struct quota *quota;        /* optional, set before first use: every block is charged to it */
    const struct arena *parent; /* from arena_child(): it counts toward the same owner */
    struct arena_block *blocks;
    char *next, *end;
    size_t held_bytes;
    size_t refused_bytes; /* what the quota refused last, or 0 if the system did */
};

/* An empty arena for the parent's owner, to be freed sooner than the parent. */
static inline struct arena arena_child(const struct arena *parent)
{
    return (struct arena){.quota = parent->quota, .parent = parent};
}

/* Frees everything. The arena is empty again, and keeps its quota and its parent. */
void arena_fini(struct arena *arena);

/* Uninitialised bytes, aligned for any type. */
void *arena_alloc(struct arena *arena, size_t size_bytes);

/* `count` zeroed elements. */
void *arena_calloc(struct arena *arena, size_t count, size_t element_bytes);
#define ARENA_NEW(arena, type, count) ((type *)arena_calloc(arena, count, sizeof(type)))

/* A copy of `length` bytes, with a NUL after them. */
char *arena_strndup(struct arena *arena, const char *text, size_t length);
char *arena_strdup(struct arena *arena, const char *text);

/* Returns `array`, or a larger copy of it, with room for one more element after its `count`. The
 * capacity follows from the count, so the array must have come from this function alone. */
void *arena_grow(struct arena *arena, void *array, size_t count, size_t element_bytes);

/* Explains the last failure: ST_TOO_LARGE if this arena and its parents would pass its quota, so
 * that a retry is useless, and otherwise ST_UNAVAILABLE. */
MUST_CHECK enum status arena_fail(const struct arena *arena, struct error *err);
