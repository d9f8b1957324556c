#include "models/builtin/plan_cache.h"

#include <string.h>

#include "models/model_ops.h"

void plan_cache_init(struct plan_cache *cache)
{
    cache->count = 0;
    cache->clock = 0;
    pthread_mutex_init(&cache->lock, NULL);
}

void plan_cache_fini(struct plan_cache *cache)
{
    for (size_t i = 0; i < cache->count; i++)
        program_release(cache->entries[i].program);
    pthread_mutex_destroy(&cache->lock);
}

static struct program *find_locked(struct plan_cache *cache, const struct plan_key *key)
{
    for (size_t i = 0; i < cache->count; i++) {
        if (memcmp(&cache->entries[i].key, key, sizeof *key) == 0) {
            cache->entries[i].used_at = ++cache->clock;
            return program_retain(cache->entries[i].program);
        }
    }
    return NULL;
}

struct program *plan_cache_find(struct plan_cache *cache, const struct plan_key *key)
{
    pthread_mutex_lock(&cache->lock);
    struct program *program = find_locked(cache, key);
    pthread_mutex_unlock(&cache->lock);
    return program;
}

/* Returns the program that had to make room, or NULL. */
static struct program *insert_locked(struct plan_cache *cache, const struct plan_key *key,
                                     struct program *program)
{
    size_t at = cache->count;
    struct program *evicted = NULL;
    if (at < PLAN_CACHE_ENTRIES) {
        cache->count++;
    } else {
        at = 0;
        for (size_t i = 1; i < cache->count; i++)
            if (cache->entries[i].used_at < cache->entries[at].used_at)
                at = i;
        evicted = cache->entries[at].program;
    }

    cache->entries[at].key = *key;
    cache->entries[at].program = program_retain(program);
    cache->entries[at].used_at = ++cache->clock;
    return evicted;
}

struct program *plan_cache_add(struct plan_cache *cache, const struct plan_key *key,
                               struct program *program)
{
    pthread_mutex_lock(&cache->lock);
    struct program *earlier = find_locked(cache, key);
    struct program *unwanted = earlier ? program : insert_locked(cache, key, program);
    pthread_mutex_unlock(&cache->lock);

    program_release(unwanted);
    return earlier ? earlier : program;
}

struct program *plan_cache_latest(struct plan_cache *cache)
{
    struct program *program = NULL;
    pthread_mutex_lock(&cache->lock);
    for (size_t i = 0; i < cache->count; i++)
        if (cache->entries[i].used_at == cache->clock)
            program = program_retain(cache->entries[i].program);
    pthread_mutex_unlock(&cache->lock);
    return program;
}
