#include "models/generation/pages.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

bool page_pool_init(struct page_pool *pool, size_t capacity, size_t idle_limit)
{
    *pool = (struct page_pool){
        .pages = calloc(capacity, sizeof *pool->pages),
        .capacity = capacity,
        .idle_limit = idle_limit,
        .buckets = calloc(capacity, sizeof *pool->buckets),
    };
    TAILQ_INIT(&pool->idle);
    TAILQ_INIT(&pool->free);
    return pool->pages && pool->buckets;
}

void page_pool_fini(struct page_pool *pool)
{
    free(pool->pages);
    free(pool->buckets);
}

static struct page_bucket *bucket_of(const struct page_pool *pool, const struct page_digest *digest)
{
    size_t hash;
    memcpy(&hash, digest, sizeof hash);
    return &pool->buckets[hash % pool->capacity];
}

int32_t page_find(const struct page_pool *pool, const struct page_digest *digest)
{
    const struct cache_page *page = LIST_FIRST(bucket_of(pool, digest));
    while (page && memcmp(&page->digest, digest, sizeof *digest) != 0)
        page = LIST_NEXT(page, in_bucket);
    return page ? (int32_t)(page - pool->pages) : -1;
}

static void evict_oldest(struct page_pool *pool)
{
    struct cache_page *page = TAILQ_FIRST(&pool->idle);
    TAILQ_REMOVE(&pool->idle, page, in_list);
    LIST_REMOVE(page, in_bucket);
    page->is_published = false;
    pool->idle_count--;
    TAILQ_INSERT_TAIL(&pool->free, page, in_list);
}

static void count_use(struct page_pool *pool)
{
    pool->used_count++;
    pool->idle_limit = MAX(pool->idle_limit, pool->used_count);
}

int32_t page_take(struct page_pool *pool)
{
    bool may_grow = pool->touched_count < pool->capacity && pool->idle_count <= pool->idle_limit;
    if (TAILQ_EMPTY(&pool->free) && !may_grow)
        evict_oldest(pool);

    struct cache_page *page = TAILQ_FIRST(&pool->free);
    if (page)
        TAILQ_REMOVE(&pool->free, page, in_list);
    else
        page = &pool->pages[pool->touched_count++];

    page->users = 1;
    count_use(pool);
    return (int32_t)(page - pool->pages);
}

void page_retain(struct page_pool *pool, int32_t number)
{
    struct cache_page *page = &pool->pages[number];
    if (page->users++ > 0)
        return;

    TAILQ_REMOVE(&pool->idle, page, in_list);
    pool->idle_count--;
    count_use(pool);
}

void page_release(struct page_pool *pool, int32_t number)
{
    struct cache_page *page = &pool->pages[number];
    if (--page->users > 0)
        return;

    struct page_list *list = page->is_published ? &pool->idle : &pool->free;
    TAILQ_INSERT_TAIL(list, page, in_list);
    pool->idle_count += page->is_published;
    pool->used_count--;
}

void page_publish(struct page_pool *pool, int32_t number, const struct page_digest *digest)
{
    if (page_find(pool, digest) >= 0)
        return;

    struct cache_page *page = &pool->pages[number];
    struct page_bucket *bucket = bucket_of(pool, digest);
    page->digest = *digest;
    page->is_published = true;
    LIST_INSERT_HEAD(bucket, page, in_bucket);
}
