/* level_pool.c: the memory of levels. Most are made only to try a token, and are dropped at once.
 */
#include "text/grammar/level.h"

/* Room for the levels of the longest token, when they have few candidates. */
#define POOL_BYTES (128 * KIB)
#define POOL_WIDEST_STEPS 16
#define LEVELS_PER_STEP 4

enum status level_pool_init(struct level_pool *pool, const struct grammar *grammar,
                            struct arena *arena, struct error *err)
{
    size_t level_bytes = sizeof(struct grammar_match) + sizeof(struct used_key) +
                         (grammar->rule_count + 1) * sizeof(struct rule_candidate);
    size_t size_bytes = POOL_BYTES + (LEVELS_PER_STEP + POOL_WIDEST_STEPS) * level_bytes;
    *pool = (struct level_pool){
        .begin = arena_alloc(arena, size_bytes),
        .step_bytes = LEVELS_PER_STEP * level_bytes,
        .stamps = ARENA_NEW(arena, uint64_t, grammar->rule_count),
    };
    if (!pool->begin || !pool->stamps)
        return arena_fail(arena, err);

    pool->next = pool->begin;
    pool->end = pool->begin + size_bytes;
    return ST_OK;
}

static bool is_pooled(const struct level_pool *pool, const void *pointer)
{
    return (uintptr_t)pointer - (uintptr_t)pool->begin < (size_t)(pool->end - pool->begin);
}

static void *copy_of(struct arena *arena, const void *bytes, size_t size_bytes)
{
    void *copy = arena_alloc(arena, size_bytes);
    return copy ? memcpy(copy, bytes, size_bytes) : NULL;
}

static bool keep_keys(const struct level_pool *pool, const struct used_key **link,
                      struct arena *arena)
{
    while (is_pooled(pool, *link)) {
        struct used_key *key = copy_of(arena, *link, sizeof *key);
        if (!key)
            return false;
        *link = key;
        link = &key->next;
    }
    return true;
}

const struct grammar_match *level_keep(const struct level_pool *pool,
                                       const struct grammar_match *level, struct arena *arena)
{
    for (const struct grammar_match **link = &level; is_pooled(pool, *link);) {
        struct grammar_match *copy = copy_of(arena, *link, sizeof *copy);
        if (!copy)
            return NULL;
        if (is_pooled(pool, copy->candidates))
            copy->candidates =
                copy_of(arena, copy->candidates, copy->candidate_count * sizeof *copy->candidates);
        if (!copy->candidates ||
            (copy->kind == RULE_OBJECT && !keep_keys(pool, &copy->container.keys, arena)))
            return NULL;
        *link = copy;
        link = &copy->parent;
    }
    return level;
}
