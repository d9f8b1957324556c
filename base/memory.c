#include "base/memory.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/macros.h"
#include "base/memory_guard.h"

#define HUGE_PAGE_BYTES (2 * MIB)

/* A last page that would be emptier than this is left to small pages. */
#define MOST_WASTED_BYTES (HUGE_PAGE_BYTES / 4)

static _Thread_local struct memory_guard *thread_guard;

void memory_guard_set(struct memory_guard *guard)
{
    thread_guard = guard;
}

void *memory_alloc(size_t size_bytes)
{
    if (size_bytes > PTRDIFF_MAX ||
        (thread_guard && !thread_guard->admits(thread_guard, size_bytes)))
        return NULL;
    size_t huge_bytes = (size_bytes + MOST_WASTED_BYTES) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;

    void *memory;
    if (posix_memalign(&memory, huge_bytes ? HUGE_PAGE_BYTES : CACHE_LINE_BYTES,
                       MAX(MAX(size_bytes, huge_bytes), 1)) != 0)
        return NULL;

    if (huge_bytes)
        (void)madvise(memory, huge_bytes, MADV_HUGEPAGE);
    return memory;
}
