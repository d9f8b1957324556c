/* bytes.h: a growing run of bytes. A zeroed struct is empty. */
#pragma once

#include <stddef.h>

#include "base/buffer.h"

struct bytes {
    char *data; /* once anything is appended, even nothing, a NUL follows the bytes */
    size_t length, capacity;
};

void bytes_fini(struct bytes *bytes);

/* Makes room for `length` more bytes and a NUL. */
MUST_CHECK enum status bytes_reserve(struct bytes *bytes, size_t length, struct error *err);
MUST_CHECK enum status bytes_append(struct bytes *bytes, const void *data, size_t length,
                                    struct error *err);

/* Appends what the buffer holds, or reports its failure. */
MUST_CHECK enum status bytes_append_buffer(struct bytes *bytes, const struct buffer *buffer,
                                           struct error *err);
