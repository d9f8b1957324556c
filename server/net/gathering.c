#include "server/net/gathering.h"

enum status gathering_reserve(struct gathering *gathering, struct arena *arena, size_t capacity,
                              struct error *err)
{
    char *bytes = arena_alloc(arena, capacity + 1);
    if (!bytes)
        return arena_fail(arena, err);

    if (gathering->size_bytes > 0)
        memcpy(bytes, gathering->bytes, gathering->size_bytes);
    gathering->bytes = bytes;
    gathering->capacity = capacity;
    return ST_OK;
}
