#include "server/process/heap.h"

#include <malloc.h>
#include <stdlib.h>

#include "base/cgroup.h"
#include "base/macros.h"

/* A request's memory is taken and freed on several threads. With a heap for each, every one would
 * grow to hold all that --max-inflight-bytes allows, and glibc trims the end of only the first. */
void heap_init(void)
{
#ifdef __GLIBC__
    if (!getenv("MALLOC_ARENA_MAX"))
        mallopt(M_ARENA_MAX, 1);
#endif
}

/* From then on it keeps what requests free. Left to itself, glibc shrinks the heap after each round
 * of replies, and a small request pays three page faults. */
void heap_settle(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
    mallopt(M_MMAP_THRESHOLD, 16 * MIB);
    mallopt(M_TRIM_THRESHOLD, 32 * MIB);
#endif
}

size_t heap_measure(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
    return held_memory_bytes();
}
