#include "server/net/gathering.h"

#include "base/quota.h"

#define LARGE_BYTES MIB

/* If large bodies could take all of the quota, none would have room for its outputs, and a crowd of
 * them would all be refused in the end, and small requests with them. */
static bool must_leave_room(const struct arena *arena, size_t size_bytes)
{
    const struct quota *quota = arena->quota;
    return quota && size_bytes > LARGE_BYTES &&
           quota->used_bytes - arena->held_bytes > quota->limit_bytes / 2;
}

enum status gathering_reserve(struct gathering *gathering, struct arena *arena, size_t capacity,
                              struct error *err)
{
    if (must_leave_room(arena, capacity)) {
        arena->refused_bytes = capacity;
        return arena_fail(arena, err);
    }

    char *bytes = arena_alloc(arena, capacity + 1);
    if (!bytes)
        return arena_fail(arena, err);

    if (gathering->size_bytes > 0)
        memcpy(bytes, gathering->bytes, gathering->size_bytes);
    gathering->bytes = bytes;
    gathering->capacity = capacity;
    return ST_OK;
}
