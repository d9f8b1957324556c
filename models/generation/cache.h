/* cache.h: a generator's key/value cache, as a pool of pages. Private to this folder.
 *
 * Each sequence has a table of pages. A full page is published under a digest of all the tokens up
 * to its end, and another sequence that begins with those tokens shares it. Pages that nobody uses
 * are kept for that, and go least recently used first. Memory is touched only as pages are needed.
 *
 * A sequence gets its first pages only if a page is then left for each of those that run. When
 * pages run out all the same, the oldest sequence goes first. The newest gives its pages up to it,
 * waits, and later computes again whatever it has lost. Any one sequence fits, so all of them end.
 *
 * Threads: any may call, and the cache has a lock. One thread at a time uses a table. */
#pragma once

#include "base/gate.h"
#include "base/tensor.h"

struct kv_cache;

struct kv_cache_layout {
    enum dtype dtype;
    struct shape shape; /* with the number of pages first */

    /* If not 0: unused pages are kept only up to this many, or as many as were ever in use at once.
     * So the memory follows the load, and does not creep up to the limit. */
    size_t idle_pages;
};

struct page_digest {
    unsigned char bytes[32];
};

struct page_table {
    /* Its owner's. Both arrays have room for all the pages that it asks for. */
    struct gate *gate; /* opened when it is worth asking again */
    int32_t *pages;
    struct page_digest *digests;
    struct page_digest scope; /* only tables of one scope share pages */
    size_t digest_count;

    /* The cache's. The owner may read `count`. */
    size_t count, published_count;
    size_t missing_count; /* if it waits */
    struct page_table *older, *newer;
    uint64_t age; /* 0 unless it has entered */
};

MUST_CHECK enum status kv_cache_create(const struct kv_cache_layout *layout, struct kv_cache **out,
                                       struct error *err);
void kv_cache_destroy(struct kv_cache *cache); /* accepts NULL */

/* The state for the decoder's program. */
struct tensor kv_cache_tensor(const struct kv_cache *cache);

size_t kv_cache_page_count(const struct kv_cache *cache);

/* The digest of some bytes that follow those of `earlier`. */
MUST_CHECK enum status page_digest_extend(struct page_digest earlier, const void *bytes,
                                          size_t size_bytes, struct page_digest *out,
                                          struct error *err);

/* Brings the table's digests up to date with the sequence's tokens. */
MUST_CHECK enum status page_table_digest(struct page_table *table, const int32_t *tokens,
                                         size_t length, struct error *err);

/* How many pages would match its first `most` digests now. */
size_t kv_cache_count_shared(struct kv_cache *cache, const struct page_table *table, size_t most);

/* Sees to it that the table has `count` pages. One that has none starts with the published pages
 * that match its first `shared_count` digests, as far as there are any, and these then make up its
 * `published_count`. False if it has to wait, and it may then have lost its pages. */
bool kv_cache_reserve(struct kv_cache *cache, struct page_table *table, size_t count,
                      size_t shared_count);

/* For a job whose tables all wait: closes its gate until one of them should ask again. */
void kv_cache_await(struct kv_cache *cache, struct gate *gate);

/* The table's first `count` pages are full, and will not change. */
void kv_cache_publish(struct kv_cache *cache, struct page_table *table, size_t count);

/* Between two pages of the caller's own, which no batch is using. */
void kv_cache_copy_page(struct kv_cache *cache, int32_t to, int32_t from);

/* Gives up the table's pages, and its place among the others. Safe on a zeroed table, and twice. */
void kv_cache_leave(struct kv_cache *cache, struct page_table *table);

struct kv_cache_usage {
    size_t running_tables, waiting_tables;
    size_t used_bytes, idle_bytes, limit_bytes;
    uint64_t preemptions;
};

struct kv_cache_usage kv_cache_usage(struct kv_cache *cache);
