#include "server/net/byte_buffer.h"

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

enum status byte_buffer_reserve(struct byte_buffer *buffer, struct arena *arena, size_t capacity,
                                struct error *err)
{
    char *bytes = arena->quota && capacity > LARGE_BYTES
                      ? allocate_leaving_room(arena, capacity + 1)
                      : arena_alloc(arena, capacity + 1);
    if (!bytes)
        return arena_fail(arena, err);

    if (buffer->size_bytes > 0)
        memcpy(bytes, buffer->bytes, buffer->size_bytes);
    buffer->bytes = bytes;
    buffer->capacity = capacity;
    return ST_OK;
}
