/* quota.h: a cap on the bytes that many owners hold together. Any thread may use it. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

struct quota {
    size_t limit_bytes;
    const char *flag; /* the option that sets the limit, for refusals */
    atomic_size_t used_bytes;
};

/* Takes the bytes if they fit. */
static inline bool quota_take(struct quota *quota, size_t size_bytes)
{
    size_t used = atomic_load(&quota->used_bytes);
    do {
        if (size_bytes > quota->limit_bytes - used)
            return false;
    } while (!atomic_compare_exchange_weak(&quota->used_bytes, &used, used + size_bytes));
    return true;
}

static inline void quota_return(struct quota *quota, size_t size_bytes)
{
    atomic_fetch_sub(&quota->used_bytes, size_bytes);
}
