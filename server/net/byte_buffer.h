/* byte_buffer.h: bytes that arrive in parts and must end up side by side, in an arena. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/arena.h"
#include "base/macros.h"

/* There is room for a NUL after `capacity` bytes. */
struct byte_buffer {
    char *bytes;
    size_t size_bytes, capacity;
};

MUST_CHECK enum status byte_buffer_reserve(struct byte_buffer *buffer, struct arena *arena,
                                           size_t capacity, struct error *err);

/* The caller keeps the total within `limit_bytes`. */
MUST_CHECK static inline enum status byte_buffer_append(struct byte_buffer *buffer,
                                                        struct arena *arena, const char *bytes,
                                                        size_t size_bytes, size_t limit_bytes,
                                                        struct error *err)
{
    size_t total_bytes = buffer->size_bytes + size_bytes;
    if (total_bytes > buffer->capacity) {
        size_t capacity = MAX(total_bytes, MIN(2 * total_bytes, limit_bytes));
        TRY(byte_buffer_reserve(buffer, arena, capacity, err));
    }

    memcpy(buffer->bytes + buffer->size_bytes, bytes, size_bytes);
    buffer->size_bytes = total_bytes;
    return ST_OK;
}

/* Whether `more_bytes` complete a stretch of a body. The body's time-out restarts only then, so
 * that a trickle does not count. */
static inline bool byte_buffer_makes_headway(const struct byte_buffer *body, size_t more_bytes)
{
    const size_t stretch_bytes = 64 * KIB;
    return (body->size_bytes + more_bytes) / stretch_bytes != body->size_bytes / stretch_bytes;
}
