/* blob.h: the bytes of a constant, shared by its views, and freed when the last one goes.
 *
 * Blobs are retained and released while a program is compiled or destroyed, by one thread. */
#pragma once

#include <stdlib.h>

#include "base/memory.h"

struct blob {
    size_t references;
    size_t size_bytes;
    void *data; /* followed by PACKING_SLACK_BYTES, so that a kernel may pack it in place */
    struct blob *widened; /* its 16-bit floats as FP32, if a view of it has needed that */
};

/* Uninitialised bytes with one reference, or NULL. */
struct blob *blob_create(size_t size_bytes);

static inline struct blob *blob_retain(struct blob *blob)
{
    blob->references++;
    return blob;
}

/* Clears the caller's pointer, which may be NULL already. */
void blob_release(struct blob **owned);
