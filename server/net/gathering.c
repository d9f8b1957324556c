#include "server/net/gathering.h"

#include <pthread.h>

#include "base/quota.h"

#define LARGE_BYTES MIB

/* If large bodies could take all of the quota, none would have room for its outputs, and a crowd of
 * them would all be refused in the end, and small requests with them. */
static char *allocate_leaving_room(struct arena *arena, size_t size_bytes)
{
    /* Or several loops could each see the same room. */
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    const struct quota *quota = arena->quota;
    char *bytes = NULL;

    pthread_mutex_lock(&turn);
    if (quota->used_bytes - arena->held_bytes - arena->other_bytes > quota->limit_bytes / 2)
        arena_refuse(arena, size_bytes);
    else
        bytes = arena_alloc(arena, size_bytes);
    pthread_mutex_unlock(&turn);
    return bytes;
}

enum status gathering_reserve(struct gathering *gathering, struct arena *arena, size_t capacity,
                              struct error *err)
{
    char *bytes = arena->quota && capacity > LARGE_BYTES
                      ? allocate_leaving_room(arena, capacity + 1)
                      : arena_alloc(arena, capacity + 1);
    if (!bytes)
        return arena_fail(arena, err);

    if (gathering->size_bytes > 0)
        memcpy(bytes, gathering->bytes, gathering->size_bytes);
    gathering->bytes = bytes;
    gathering->capacity = capacity;
    return ST_OK;
}
