#include "base/string_store.h"

#include <pthread.h>
#include <stdatomic.h>

struct string_store {
    struct arena *owner;
    size_t limit_bytes;

    pthread_mutex_t lock;
    struct arena own;
    atomic_size_t used_bytes; /* changes under the lock */
};

struct string_store *string_store_open(struct arena *arena, size_t limit_bytes)
{
    struct string_store *store = ARENA_NEW(arena, struct string_store, 1);
    if (!store)
        return NULL;

    store->owner = arena;
    store->limit_bytes = limit_bytes;
    store->own.quota = arena->quota;
    pthread_mutex_init(&store->lock, NULL);
    return store;
}

void string_store_close(struct string_store *store)
{
    if (!store)
        return;
    arena_absorb(store->owner, &store->own);
    pthread_mutex_destroy(&store->lock);
}

enum status string_store_check(struct string_store *store, size_t size_bytes, struct error *err)
{
    if (size_bytes <= store->limit_bytes - store->used_bytes)
        return ST_OK;
    return fail(err, ST_TOO_LARGE,
                "the computed strings pass the limit of %zu bytes (--max-output-bytes)",
                store->limit_bytes);
}

static enum status take(struct string_store *store, size_t size_bytes, void **out,
                        struct error *err)
{
    TRY(string_store_check(store, size_bytes, err));
    if (!(*out = arena_alloc(&store->own, size_bytes)))
        return arena_fail(&store->own, err);

    store->used_bytes += size_bytes;
    return ST_OK;
}

enum status string_store_take(struct string_store *store, size_t size_bytes, void **out,
                              struct error *err)
{
    pthread_mutex_lock(&store->lock);
    enum status status = take(store, size_bytes, out, err);
    pthread_mutex_unlock(&store->lock);
    return status;
}
