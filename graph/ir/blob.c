#include "graph/ir/blob.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/macros.h"
#include "kernels/kernel.h"

/* The heap soon finds a use for a smaller hole. */
#define LEAST_RETURNED_BYTES (64 * KIB)

struct blob *blob_create(size_t size_bytes)
{
    struct blob *blob = malloc(sizeof *blob);
    void *data = blob ? memory_alloc(size_bytes + PACKING_SLACK_BYTES) : NULL;
    if (!data) {
        free(blob);
        return NULL;
    }
    *blob = (struct blob){1, size_bytes, data, NULL};
    return blob;
}

/* What replaces a weight is often larger, and so cannot use the hole that it leaves in the heap.
 * Such holes would stay resident until the load ends. */
static void return_pages(const struct blob *blob)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    size_t skipped = -(uintptr_t)blob->data % page_bytes;
    if (blob->size_bytes >= LEAST_RETURNED_BYTES + skipped)
        (void)madvise((char *)blob->data + skipped,
                      (blob->size_bytes - skipped) / page_bytes * page_bytes, MADV_DONTNEED);
}

void blob_release(struct blob **owned)
{
    struct blob *blob = *owned;
    *owned = NULL;
    while (blob && --blob->references == 0) {
        struct blob *widened = blob->widened;
        return_pages(blob);
        free(blob->data);
        free(blob);
        blob = widened;
    }
}
