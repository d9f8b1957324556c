/* gathering.h: bytes that arrive in parts and must end up side by side, in an arena. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/arena.h"
#include "base/macros.h"

/* There is room for a NUL after `capacity` bytes. */
struct gathering {
    char *bytes;
    size_t size_bytes, capacity;
};

MUST_CHECK enum status gathering_reserve(struct gathering *gathering, struct arena *arena,
                                         size_t capacity, struct error *err);

/* The caller keeps the total within `limit_bytes`. */
MUST_CHECK static inline enum status gathering_append(struct gathering *gathering,
                                                      struct arena *arena, const char *bytes,
                                                      size_t size_bytes, size_t limit_bytes,
                                                      struct error *err)
{
    size_t total_bytes = gathering->size_bytes + size_bytes;
    if (total_bytes > gathering->capacity) {
        size_t capacity = MAX(total_bytes, MIN(2 * total_bytes, limit_bytes));
        TRY(gathering_reserve(gathering, arena, capacity, err));
    }

    memcpy(gathering->bytes + gathering->size_bytes, bytes, size_bytes);
    gathering->size_bytes = total_bytes;
    return ST_OK;
}

/* Whether `more_bytes` complete a stretch of a body. The body's time-out restarts only then, so
 * that a trickle does not count. */
static inline bool gathering_makes_headway(const struct gathering *body, size_t more_bytes)
{
    const size_t stretch_bytes = 64 * KIB;
    return (body->size_bytes + more_bytes) / stretch_bytes != body->size_bytes / stretch_bytes;
}
