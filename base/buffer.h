/* buffer.h: bytes on their way out, as a chain of pieces in an arena. Growing copies nothing.
 *
 * A failed allocation sticks: later writes do nothing, and buffer_status() reports it. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/arena.h"

struct buffer_piece {
    struct buffer_piece *next;
    const char *bytes;
    size_t size_bytes;
};

/* Zeroed but for its arena, it is empty. */
struct buffer {
    struct arena *arena;
    struct buffer_piece *first, *last;
    size_t piece_count;
    size_t size_bytes;
    char *room; /* unwritten bytes that follow the last piece */
    size_t room_bytes;
    bool has_failed;
};

/* The rare part of buffer_reserve(): begins a new piece. */
char *buffer_grow(struct buffer *buffer, size_t size_bytes);

/* Where up to `size_bytes` may be written, or NULL. buffer_commit() says how many were. */
static inline char *buffer_reserve(struct buffer *buffer, size_t size_bytes)
{
    bool has_room = buffer->room && size_bytes <= buffer->room_bytes;
    return has_room ? buffer->room : buffer_grow(buffer, size_bytes);
}

static inline void buffer_commit(struct buffer *buffer, size_t size_bytes)
{
    buffer->room += size_bytes;
    buffer->room_bytes -= size_bytes;
    buffer->last->size_bytes += size_bytes;
    buffer->size_bytes += size_bytes;
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t size_bytes);
void buffer_append_decimal(struct buffer *buffer, uint64_t value);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);

static inline void buffer_append_text(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}

/* Appends without a copy: the bytes must last as long as the buffer. */
void buffer_attach(struct buffer *buffer, const void *bytes, size_t size_bytes);

MUST_CHECK enum status buffer_status(const struct buffer *buffer, struct error *err);
