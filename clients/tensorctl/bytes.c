#include "clients/tensorctl/bytes.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

void bytes_fini(struct bytes *bytes)
{
    free(bytes->data);
    *bytes = (struct bytes){0};
}

enum status bytes_reserve(struct bytes *bytes, size_t length, struct error *err)
{
    if (length < bytes->capacity - bytes->length)
        return ST_OK;

    size_t capacity = MAX(2 * bytes->capacity, bytes->length + length + 1);
    char *data = realloc(bytes->data, capacity);
    if (!data)
        return fail_no_memory(err);
    bytes->data = data;
    bytes->capacity = capacity;
    return ST_OK;
}

enum status bytes_append(struct bytes *bytes, const void *data, size_t length, struct error *err)
{
    TRY(bytes_reserve(bytes, length, err));
    memcpy(bytes->data + bytes->length, data, length);
    bytes->length += length;
    bytes->data[bytes->length] = '\0';
    return ST_OK;
}

enum status bytes_append_buffer(struct bytes *bytes, const struct buffer *buffer, struct error *err)
{
    TRY(buffer_status(buffer, err));
    for (const struct buffer_piece *piece = buffer->first; piece; piece = piece->next)
        TRY(bytes_append(bytes, piece->bytes, piece->size_bytes, err));
    return ST_OK;
}
