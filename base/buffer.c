#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/macros.h"

/* A small reply fits in the first piece. Later ones double the buffer, up to a size at which the
 * unused end of the last no longer matters. */
#define PIECE_MIN_BYTES 512
#define PIECE_MAX_BYTES MIB

/* Adds an empty piece, with room after it. */
static struct buffer_piece *add_piece(struct buffer *buffer, size_t room_bytes)
{
    struct buffer_piece *piece = NULL;
    if (!buffer->has_failed)
        piece = arena_alloc(buffer->arena, sizeof *piece + room_bytes);
    if (!piece) {
        buffer->has_failed = true;
        buffer->room = NULL;
        return NULL;
    }

    buffer->room = (char *)(piece + 1);
    buffer->room_bytes = room_bytes;
    *piece = (struct buffer_piece){.bytes = buffer->room};

    *(buffer->last ? &buffer->last->next : &buffer->first) = piece;
    buffer->last = piece;
    buffer->piece_count++;
    return piece;
}

char *buffer_grow(struct buffer *buffer, size_t size_bytes)
{
    size_t usual_bytes = MIN(buffer->size_bytes + PIECE_MIN_BYTES, PIECE_MAX_BYTES);
    add_piece(buffer, MAX(size_bytes, usual_bytes));
    return buffer->room;
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t size_bytes)
{
    char *room = buffer_reserve(buffer, size_bytes);
    if (!room)
        return;

    memcpy(room, bytes, size_bytes);
    buffer_commit(buffer, size_bytes);
}

void buffer_append_decimal(struct buffer *buffer, uint64_t value)
{
    char digits[20], *end = digits + sizeof digits, *first = end;
    do
        *--first = (char)('0' + value % 10);
    while (value /= 10);
    buffer_append(buffer, first, (size_t)(end - first));
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, args);
    va_end(args);

    char *room = buffer_reserve(buffer, length + 1);
    if (!room)
        return;

    va_start(args, format);
    vsnprintf(room, length + 1, format, args);
    va_end(args);
    buffer_commit(buffer, length);
}

void buffer_attach(struct buffer *buffer, const void *bytes, size_t size_bytes)
{
    char *room = buffer->room;
    size_t room_bytes = buffer->room_bytes;
    struct buffer_piece *piece = add_piece(buffer, 0);
    if (!piece)
        return;

    piece->bytes = bytes;
    piece->size_bytes = size_bytes;
    buffer->size_bytes += size_bytes;
    buffer->room = NULL;

    /* Writing goes on in the room that was left, or each attachment would waste a whole piece. */
    if (room && (piece = add_piece(buffer, 0))) {
        piece->bytes = buffer->room = room;
        buffer->room_bytes = room_bytes;
    }
}

enum status buffer_status(const struct buffer *buffer, struct error *err)
{
    return buffer->has_failed ? arena_fail(buffer->arena, err) : ST_OK;
}
