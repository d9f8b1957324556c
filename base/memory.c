#include "base/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/macros.h"

#define HUGE_PAGE_BYTES (2 * MIB)

void *memory_alloc(size_t size_bytes)
{
    size_t huge_bytes = size_bytes / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;

    void *memory;
    if (posix_memalign(&memory, huge_bytes ? HUGE_PAGE_BYTES : CACHE_LINE_BYTES,
                       MAX(size_bytes, 1)) != 0)
        return NULL;

    /* Only whole pages, so that the tail costs no more memory than it holds. */
    if (huge_bytes)
        (void)madvise(memory, huge_bytes, MADV_HUGEPAGE);
    return memory;
}
