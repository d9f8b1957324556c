#include "models/generation/cache.h"

#include <openssl/evp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/macros.h"
#include "kernels/ops.h"
#include "models/generation/pages.h"

struct kv_cache {
    struct tensor tensor;

    pthread_mutex_t lock;
    struct page_pool pool;
    struct page_table *oldest, *newest;
    size_t table_count, waiting_count;
    uint64_t last_age, preemptions;
};

enum status kv_cache_create(const struct kv_cache_layout *layout, struct kv_cache **out,
                            struct error *err)
{
    struct kv_cache *cache = calloc(1, sizeof *cache);
    if (!cache)
        return fail_no_memory(err);
    pthread_mutex_init(&cache->lock, NULL);

    size_t capacity = (size_t)layout->shape.dims[0];
    struct tensor tensor = tensor_dense(NULL, layout->dtype, &layout->shape);
    tensor.data = mmap(NULL, tensor.size_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (tensor.data != MAP_FAILED) {
        cache->tensor = tensor;
        (void)madvise(tensor.data, tensor.size_bytes, MADV_HUGEPAGE);
    }

    if (!cache->tensor.data ||
        !page_pool_init(&cache->pool, capacity,
                        layout->idle_pages ? layout->idle_pages : capacity)) {
        kv_cache_destroy(cache);
        return fail(err, ST_UNAVAILABLE,
                    "out of memory for a key/value cache of %zu bytes (--kv-cache-bytes)",
                    tensor.size_bytes);
    }
    *out = cache;
    return ST_OK;
}

void kv_cache_destroy(struct kv_cache *cache)
{
    if (!cache)
        return;

    if (cache->tensor.data)
        munmap(cache->tensor.data, cache->tensor.size_bytes);
    page_pool_fini(&cache->pool);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

struct tensor kv_cache_tensor(const struct kv_cache *cache)
{
    return cache->tensor;
}

size_t kv_cache_page_count(const struct kv_cache *cache)
{
    return cache->pool.capacity;
}

static size_t page_bytes(const struct kv_cache *cache)
{
    return cache->tensor.size_bytes / cache->pool.capacity;
}

void kv_cache_copy_page(struct kv_cache *cache, int32_t to, int32_t from)
{
    char *pages = cache->tensor.data;
    size_t size_bytes = page_bytes(cache);
    memcpy(pages + (size_t)to * size_bytes, pages + (size_t)from * size_bytes, size_bytes);
}

/* Digests. Clients choose the bytes, so a hash that they could make collide would let one of them
 * read another's cache, or spoil it. */

enum status page_digest_extend(struct page_digest earlier, const void *bytes, size_t size_bytes,
                               struct page_digest *out, struct error *err)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool is_done = context && EVP_DigestInit(context, EVP_sha256()) &&
                   EVP_DigestUpdate(context, &earlier, sizeof earlier) &&
                   EVP_DigestUpdate(context, bytes, size_bytes) &&
                   EVP_DigestFinal(context, out->bytes, NULL);
    EVP_MD_CTX_free(context);
    return is_done ? ST_OK : fail_no_memory(err);
}

enum status page_table_digest(struct page_table *table, const int32_t *tokens, size_t length,
                              struct error *err)
{
    for (size_t at; (at = table->digest_count) < length / PAGE_TOKENS; table->digest_count++)
        TRY(page_digest_extend(at > 0 ? table->digests[at - 1] : table->scope,
                               tokens + at * PAGE_TOKENS, PAGE_TOKENS * sizeof *tokens,
                               &table->digests[at], err));
    return ST_OK;
}

/* The line of tables. All of this needs the lock. */

static void join_line(struct kv_cache *cache, struct page_table *table)
{
    table->age = ++cache->last_age;
    table->older = cache->newest;
    table->newer = NULL;
    *(cache->newest ? &cache->newest->newer : &cache->oldest) = table;
    cache->newest = table;
    cache->table_count++;
}

static void leave_line(struct kv_cache *cache, struct page_table *table)
{
    *(table->older ? &table->older->newer : &cache->oldest) = table->newer;
    *(table->newer ? &table->newer->older : &cache->newest) = table->older;
    table->age = 0;
    cache->table_count--;
}

static void set_missing(struct kv_cache *cache, struct page_table *table, size_t count)
{
    cache->waiting_count = cache->waiting_count - (table->missing_count > 0) + (count > 0);
    table->missing_count = count;
}

/* The oldest table that waits, or NULL. */
static struct page_table *first_waiting(const struct kv_cache *cache)
{
    struct page_table *table = cache->waiting_count > 0 ? cache->oldest : NULL;
    while (table && table->missing_count == 0)
        table = table->newer;
    return table;
}

/* The table that has to give its pages up to that one, or NULL. */
static struct page_table *victim_for(const struct kv_cache *cache, const struct page_table *waiting)
{
    if (waiting->missing_count <= page_pool_available(&cache->pool))
        return NULL;

    struct page_table *table = cache->newest;
    while (table != waiting && table->count == 0)
        table = table->older;
    return table != waiting ? table : NULL;
}

/* Wakes whoever can bring the line forward. A victim that is running finds out by itself. */
static void call_next(const struct kv_cache *cache)
{
    struct page_table *next = first_waiting(cache);
    if (next && next->missing_count > page_pool_available(&cache->pool))
        next = victim_for(cache, next);
    if (next)
        gate_open(next->gate);
}

/* The last pages go first, since they are of no use without those before them. */
static void drop_pages(struct kv_cache *cache, struct page_table *table)
{
    while (table->count > 0)
        page_release(&cache->pool, table->pages[--table->count]);
    table->published_count = 0;
}

static void share_prefix(struct kv_cache *cache, struct page_table *table, size_t most)
{
    for (int32_t page; table->count < most; table->pages[table->count++] = page) {
        if ((page = page_find(&cache->pool, &table->digests[table->count])) < 0)
            break;
        page_retain(&cache->pool, page);
    }
    table->published_count = table->count;
}

/* Returns how many pages have to be available, or 0 if the table has got them. */
static size_t try_to_fill(struct kv_cache *cache, struct page_table *table, size_t count,
                          size_t shared_count)
{
    struct page_pool *pool = &cache->pool;
    size_t used_before = pool->used_count;
    bool is_new = table->count == 0;
    if (is_new)
        share_prefix(cache, table, shared_count);

    size_t others = cache->table_count - cache->waiting_count - (table->missing_count == 0);
    size_t wanted = count - table->count + (is_new ? others : 0);
    if (wanted > page_pool_available(pool)) {
        size_t missing = wanted + pool->used_count - used_before;
        if (is_new)
            drop_pages(cache, table);
        return MIN(missing, pool->capacity);
    }

    while (table->count < count)
        table->pages[table->count++] = page_take(pool);
    return 0;
}

size_t kv_cache_count_shared(struct kv_cache *cache, const struct page_table *table, size_t most)
{
    size_t count = 0;
    pthread_mutex_lock(&cache->lock);
    while (count < most && page_find(&cache->pool, &table->digests[count]) >= 0)
        count++;
    pthread_mutex_unlock(&cache->lock);
    return count;
}

bool kv_cache_reserve(struct kv_cache *cache, struct page_table *table, size_t count,
                      size_t shared_count)
{
    pthread_mutex_lock(&cache->lock);
    if (table->age == 0)
        join_line(cache, table);

    const struct page_table *first = first_waiting(cache);
    bool is_behind = first && first->age < table->age;
    if (is_behind && table->count > 0 && victim_for(cache, first) == table) {
        drop_pages(cache, table);
        cache->preemptions++;
        call_next(cache);
    }

    if (table->count < count) {
        size_t missing =
            is_behind ? count - table->count : try_to_fill(cache, table, count, shared_count);
        bool is_news = missing != table->missing_count || !is_behind;
        set_missing(cache, table, missing);
        if (is_news)
            call_next(cache);
    }
    pthread_mutex_unlock(&cache->lock);
    return table->count >= count;
}

void kv_cache_await(struct kv_cache *cache, struct gate *gate)
{
    pthread_mutex_lock(&cache->lock);
    gate_close(gate);
    call_next(cache);
    pthread_mutex_unlock(&cache->lock);
}

void kv_cache_publish(struct kv_cache *cache, struct page_table *table, size_t count)
{
    if (count <= table->published_count)
        return;

    pthread_mutex_lock(&cache->lock);
    for (size_t at; (at = table->published_count) < count; table->published_count++)
        page_publish(&cache->pool, table->pages[at], &table->digests[at]);
    pthread_mutex_unlock(&cache->lock);
}

void kv_cache_leave(struct kv_cache *cache, struct page_table *table)
{
    if (table->age == 0)
        return;

    pthread_mutex_lock(&cache->lock);
    drop_pages(cache, table);
    set_missing(cache, table, 0);
    leave_line(cache, table);
    call_next(cache);
    pthread_mutex_unlock(&cache->lock);
}

struct kv_cache_usage kv_cache_usage(struct kv_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    struct kv_cache_usage usage = {
        .running_tables = cache->table_count - cache->waiting_count,
        .waiting_tables = cache->waiting_count,
        .used_bytes = cache->pool.used_count * page_bytes(cache),
        .idle_bytes = cache->pool.idle_count * page_bytes(cache),
        .limit_bytes = cache->tensor.size_bytes,
        .preemptions = cache->preemptions,
    };
    pthread_mutex_unlock(&cache->lock);
    return usage;
}
