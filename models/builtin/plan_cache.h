/* plan_cache.h: the programs of a model whose structure depends on the request.
 *
 * It holds the ones used last. An evicted program lives on for as long as a task retains it.
 *
 * Threads: any thread may use it. Its lock is never held while compiling. */
#pragma once

#include <pthread.h>

#include "graph/compiler/program.h"

#define PLAN_CACHE_ENTRIES 64

/* As many as attention has. */
#define BUILTIN_MAX_INPUTS 4
#define BUILTIN_MAX_OUTPUTS 3

/* What changes a plan's structure. It has no padding, so keys compare as bytes. */
struct plan_key {
    uint8_t dtypes[BUILTIN_MAX_INPUTS];
    uint8_t ranks[BUILTIN_MAX_INPUTS];
    uint8_t unit_axes[BUILTIN_MAX_INPUTS]; /* bit i: axis i has the fixed size 1 */
    uint8_t outputs;                       /* bit i: output i is wanted */
    uint8_t parameters[3];                 /* structural ones, such as an axis */
};

struct plan_cache {
    pthread_mutex_t lock;
    struct {
        struct plan_key key;
        struct program *program;
        uint64_t used_at;
    } entries[PLAN_CACHE_ENTRIES];
    size_t count;
    uint64_t clock;
};

void plan_cache_init(struct plan_cache *cache);
void plan_cache_fini(struct plan_cache *cache);

/* The program for the key, retained, or NULL. */
struct program *plan_cache_find(struct plan_cache *cache, const struct plan_key *key);

/* Takes the caller's reference, and returns one to the cached program: this one, unless another
 * thread was quicker with the same key. */
struct program *plan_cache_add(struct plan_cache *cache, const struct plan_key *key,
                               struct program *program);

/* The program that was used last, retained, or NULL. */
struct program *plan_cache_latest(struct plan_cache *cache);
