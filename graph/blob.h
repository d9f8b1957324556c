/* blob.h: the bytes of a constant, shared by its views, and freed when the last one goes.
 *
 * Blobs are retained and released while a program is compiled or destroyed, by one thread. */
#pragma once

#include <stdlib.h>

#include "base/memory.h"

struct blob {
    size_t references;
    size_t size_bytes;
    void *data;
};

/* Uninitialised bytes with one reference, or NULL. */
static inline struct blob *blob_create(size_t size_bytes)
{
    struct blob *blob = malloc(sizeof *blob);
    void *data = blob ? memory_alloc(size_bytes) : NULL;
    if (!data) {
        free(blob);
        return NULL;
    }
    *blob = (struct blob){1, size_bytes, data};
    return blob;
}

static inline struct blob *blob_retain(struct blob *blob)
{
    blob->references++;
    return blob;
}

/* Clears the caller's pointer, which may be NULL already. */
static inline void blob_release(struct blob **owned)
{
    struct blob *blob = *owned;
    *owned = NULL;
    if (blob && --blob->references == 0) {
        free(blob->data);
        free(blob);
    }
}
