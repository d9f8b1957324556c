/* pages.h: which pages of a key/value cache are used, idle or free. Private to cache.c, whose lock
 * guards all of it.
 *
 * A page is used while a table has it. After that it is idle if it was published, and else free. */
#pragma once

#include <sys/queue.h>

#include "models/generation/cache.h"

struct cache_page {
    struct page_digest digest;
    uint32_t users;
    bool is_published;
    LIST_ENTRY(cache_page) in_bucket;
    TAILQ_ENTRY(cache_page) in_list; /* of the idle or of the free */
};

struct page_pool {
    struct cache_page *pages;
    size_t capacity, touched_count;
    size_t used_count, idle_count;
    size_t idle_limit;

    LIST_HEAD(page_bucket, cache_page) * buckets; /* as many as pages, by digest */
    TAILQ_HEAD(page_list, cache_page) idle, free; /* the least recently used first */
};

/* The pool must not move. End with page_pool_fini(), even if this fails. */
MUST_CHECK bool page_pool_init(struct page_pool *pool, size_t capacity, size_t idle_limit);
void page_pool_fini(struct page_pool *pool);

static inline size_t page_pool_available(const struct page_pool *pool)
{
    return pool->capacity - pool->used_count;
}

/* The published page with that digest, or -1. */
int32_t page_find(const struct page_pool *pool, const struct page_digest *digest);

/* A page with one user and nothing in it. One must be available. */
int32_t page_take(struct page_pool *pool);

void page_retain(struct page_pool *pool, int32_t number);
void page_release(struct page_pool *pool, int32_t number);

/* Does nothing if another page has the same digest. */
void page_publish(struct page_pool *pool, int32_t number, const struct page_digest *digest);
