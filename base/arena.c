#include "base/arena.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/quota.h"

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
/* A block for each allocation, so that the sanitizer sees its bounds. */
#define SHARED_BLOCK_MIN_BYTES 0
#define SHARED_BLOCK_MAX_BYTES 1
#else
/* A small request fits in the first block; later blocks double. */
#define SHARED_BLOCK_MIN_BYTES (8 * KIB)
#define SHARED_BLOCK_MAX_BYTES (64 * KIB)
#endif

struct arena_block {
    struct arena_block *next;
    alignas(max_align_t) char bytes[];
};

void arena_fini(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
    if (arena->quota)
        quota_return(arena->quota, arena->held_bytes);
    if (arena->quota && arena->root)
        arena->root->other_bytes -= arena->held_bytes;
    *arena = (struct arena){arena->quota, arena->root, .other_bytes = arena->other_bytes};
}

void arena_absorb(struct arena *arena, struct arena *other)
{
    while (other->blocks) {
        struct arena_block *block = other->blocks;
        other->blocks = block->next;
        block->next = arena->blocks;
        arena->blocks = block;
    }

    arena->held_bytes += other->held_bytes;
    if (arena->quota && arena->root)
        arena->root->other_bytes += other->held_bytes;
    *other = (struct arena){.quota = other->quota};
}

void arena_refuse(struct arena *arena, size_t size_bytes)
{
    struct arena *root = arena->root ? arena->root : arena;
    size_t wanted_bytes;
    if (__builtin_add_overflow(root->held_bytes + root->other_bytes, size_bytes, &wanted_bytes))
        wanted_bytes = SIZE_MAX;
    root->refused_bytes = MAX(root->refused_bytes, wanted_bytes);
}

static char *add_block(struct arena *arena, size_t size_bytes)
{
    if (arena->quota && !quota_take(arena->quota, size_bytes)) {
        arena_refuse(arena, size_bytes);
        return NULL;
    }

    struct arena_block *block = NULL;
    if (size_bytes < PTRDIFF_MAX - sizeof *block)
        block = malloc(sizeof *block + size_bytes);
    if (!block) {
        if (arena->quota)
            quota_return(arena->quota, size_bytes);
        return NULL;
    }

    block->next = arena->blocks;
    arena->blocks = block;
    arena->held_bytes += size_bytes;
    if (arena->quota && arena->root)
        arena->root->other_bytes += size_bytes;
    return block->bytes;
}

void *arena_alloc(struct arena *arena, size_t size_bytes)
{
    size_t block_bytes = MIN(arena->held_bytes + SHARED_BLOCK_MIN_BYTES, SHARED_BLOCK_MAX_BYTES);
    if (size_bytes >= block_bytes / 2)
        return add_block(arena, size_bytes);

    size_bytes = ROUND_UP(size_bytes, alignof(max_align_t));
    if (!arena->next || size_bytes > (size_t)(arena->end - arena->next)) {
        char *bytes = add_block(arena, block_bytes);
        if (!bytes)
            return NULL;
        arena->next = bytes;
        arena->end = bytes + block_bytes;
    }

    void *result = arena->next;
    arena->next += size_bytes;
    return result;
}

void *arena_calloc(struct arena *arena, size_t count, size_t element_bytes)
{
    size_t size_bytes;
    if (__builtin_mul_overflow(count, element_bytes, &size_bytes))
        size_bytes = SIZE_MAX;

    void *result = arena_alloc(arena, size_bytes);
    return result ? memset(result, 0, size_bytes) : NULL;
}

char *arena_strndup(struct arena *arena, const char *text, size_t length)
{
    char *copy = arena_alloc(arena, length + 1);
    if (!copy)
        return NULL;

    if (length > 0)
        memcpy(copy, text, length);
    copy[length] = '\0';
    return copy;
}

char *arena_strdup(struct arena *arena, const char *text)
{
    return arena_strndup(arena, text, strlen(text));
}

void *arena_grow(struct arena *arena, void *array, size_t count, size_t element_bytes)
{
    const size_t first_capacity = 4;
    bool is_full = count == 0 || (count >= first_capacity && (count & (count - 1)) == 0);
    if (!is_full)
        return array;

    void *larger = arena_calloc(arena, MAX(2 * count, first_capacity), element_bytes);
    if (larger && count > 0)
        memcpy(larger, array, count * element_bytes);
    return larger;
}

enum status arena_fail(const struct arena *arena, struct error *err)
{
    const struct quota *quota = arena->quota;
    size_t refused_bytes = (arena->root ? arena->root : arena)->refused_bytes;
    if (refused_bytes == 0)
        return fail_no_memory(err);

    if (refused_bytes > quota->limit_bytes)
        return fail(err, ST_TOO_LARGE, "this needs more memory than the limit of %zu bytes (%s)",
                    quota->limit_bytes, quota->flag);
    return fail(err, ST_UNAVAILABLE, "the memory limit of %zu bytes (%s) is taken up by other work",
                quota->limit_bytes, quota->flag);
}
