/* fetch.h: brings the next weights into L2 while a product runs, a little in each of its rounds. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/micro/vector.h"

struct weight_fetch {
    const char *at, *end;
    int64_t round_bytes;
};

VECTOR_INLINE struct weight_fetch weight_fetch_of(const void *next, int64_t size_bytes,
                                                  int64_t rounds)
{
    return (struct weight_fetch){next, (const char *)next + size_bytes,
                                 DIV_CEIL((uint32_t)size_bytes, (uint32_t)MAX(rounds, 1))};
}

VECTOR_INLINE void fetch_weights(struct weight_fetch *fetch)
{
    for (int64_t left = fetch->round_bytes; left > 0 && fetch->at < fetch->end;
         left -= (int64_t)CACHE_LINE_BYTES, fetch->at += CACHE_LINE_BYTES)
        __builtin_prefetch(fetch->at, 0, 2);
}
