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
    struct quota *quota; /* optional, set before first use: every block is charged to it */
    struct arena *root;  /* from arena_child(): the first arena of its owner, or NULL in that one */
    struct arena_block *blocks;
    char *next, *end;
    size_t held_bytes;

    /* A root keeps these for its owner, if there is a quota. */
    size_t other_bytes;   /* charged to the owner outside this arena, as by its children */
    size_t refused_bytes; /* the most that the quota has refused to let the owner hold, or 0 */
};

/* An empty arena for the parent's owner, to be freed sooner than the parent. One thread uses all of
 * an owner's arenas at a time. */
static inline struct arena arena_child(struct arena *parent)
{
    return (struct arena){.quota = parent->quota, .root = parent->root ? parent->root : parent};
}

/* Frees everything. The arena is empty again, and keeps its quota and its owner. */
void arena_fini(struct arena *arena);

/* Moves what another arena holds into this one. That one has the same quota and no parent, and is
 * left empty. */
void arena_absorb(struct arena *arena, struct arena *other);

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

/* Notes that the quota has no room for so many more bytes, as a failed allocation does. */
void arena_refuse(struct arena *arena, size_t size_bytes);

/* Explains a failure: ST_TOO_LARGE if the arena's owner would have passed the quota by itself, so
 * that a retry is useless, and otherwise ST_UNAVAILABLE. */
MUST_CHECK enum status arena_fail(const struct arena *arena, struct error *err);
