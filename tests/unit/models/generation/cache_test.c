/* The key/value cache's pages: who shares them, who waits, and who gives way. */
#include "base/macros.h"
#include "kernels/ops.h"
#include "models/generation/cache.h"
#include "tests/unit/harness.h"

#define MOST_PAGES 16

struct client {
    struct gate gate;
    struct page_table table;
    int32_t pages[MOST_PAGES];
    struct page_digest digests[MOST_PAGES];
    int32_t tokens[MOST_PAGES * PAGE_TOKENS];
    size_t count, last_count; /* the pages that it needs now, and in the end */
};

static struct kv_cache *cache;
static struct error err;

/* A page is one byte. */
static void start(int64_t pages, size_t idle_pages)
{
    ASSERT_OK(
        kv_cache_create(&(struct kv_cache_layout){DT_U8, {1, {pages}}, idle_pages}, &cache, &err));
}

static void do_nothing(struct gate *gate)
{
    (void)gate;
}

/* Page i is full of the i-th letter. */
static void begin(struct client *client, const char *text, const char *scope)
{
    *client = (struct client){.gate.on_open = do_nothing, .last_count = strlen(text)};
    client->table = (struct page_table){&client->gate, client->pages, .digests = client->digests};
    size_t length = client->last_count * PAGE_TOKENS;
    for (size_t i = 0; i < length; i++)
        client->tokens[i] = (unsigned char)text[i / PAGE_TOKENS];

    struct page_digest *digest = &client->table.scope;
    ASSERT_OK(page_digest_extend(*digest, scope, strlen(scope), digest, &err));
    ASSERT_OK(page_table_digest(&client->table, client->tokens, length, &err));
}

static bool reserve(struct client *client, size_t count)
{
    bool has_pages = kv_cache_reserve(cache, &client->table, count, count);
    if (!has_pages)
        kv_cache_await(cache, &client->gate);
    return has_pages;
}

/* Returns how many of its pages it found. */
static size_t visit(const char *text, const char *scope)
{
    struct client client;
    begin(&client, text, scope);
    ck_assert(reserve(&client, client.last_count));
    size_t found = client.table.published_count;
    kv_cache_publish(cache, &client.table, client.last_count);
    kv_cache_leave(cache, &client.table);
    return found;
}

TEST(pages_are_found_by_all_the_tokens_before_them_and_by_their_scope)
{
    start(64, 0);
    ck_assert_uint_eq(visit("abc", "ours"), 0);
    ck_assert_uint_eq(visit("abcd", "ours"), 3);
    ck_assert_uint_eq(visit("axc", "ours"), 1);
    ck_assert_uint_eq(visit("bc", "ours"), 0);
    ck_assert_uint_eq(visit("abc", "theirs"), 0);
    kv_cache_destroy(cache);
}

TEST(the_least_recently_used_prompt_goes_first_and_from_its_end)
{
    start(6, 0);
    visit("abc", "");
    visit("xyz", "");
    ck_assert_uint_eq(visit("abc", ""), 3);
    visit("q", "");
    ck_assert_uint_eq(visit("xyz", ""), 2);
    kv_cache_destroy(cache);
}

TEST(idle_pages_do_not_grow_past_the_most_that_were_in_use)
{
    start(1000, 2);
    for (char text[] = "aaaa"; *text < 'z'; ++*text)
        visit(text, "");
    ck_assert_uint_le(kv_cache_usage(cache).idle_bytes, 2 * 4);
    ck_assert_uint_eq(visit("yaaa", ""), 4);
    kv_cache_destroy(cache);
}

TEST(the_newest_gives_its_pages_up_to_an_older_one)
{
    struct client old, middle, new;
    start(8, 0);
    begin(&old, "abcde", "");
    begin(&middle, "mn", "");
    begin(&new, "xy", "");
    ck_assert(reserve(&old, 2) && reserve(&middle, 2) && reserve(&new, 2));

    ck_assert(!reserve(&old, 5) && old.gate.is_closed);
    ck_assert(reserve(&middle, 2));
    ck_assert(!reserve(&new, 2) && new.table.count == 0 && !old.gate.is_closed);
    ck_assert(reserve(&old, 5) && new.gate.is_closed);

    kv_cache_leave(cache, &middle.table);
    ck_assert(!new.gate.is_closed &&reserve(&new, 2));
    ck_assert_uint_eq(kv_cache_usage(cache).preemptions, 1);
    kv_cache_destroy(cache);
}

TEST(a_newcomer_waits_for_room_and_a_spare_page_and_is_not_passed)
{
    struct client running, large, small;
    start(5, 0);
    begin(&running, "ab", "");
    begin(&large, "mno", "");
    begin(&small, "x", "");
    ck_assert(reserve(&running, 2) && !reserve(&large, 3) && !reserve(&small, 1));
    ck_assert(reserve(&running, 2));

    kv_cache_leave(cache, &large.table);
    ck_assert(!small.gate.is_closed && reserve(&small, 1));
    kv_cache_destroy(cache);
}

/* Stands in for computing: a page holds a byte that follows from all the tokens up to its end. */
static void compute_and_check(struct client *client, size_t computed)
{
    unsigned char *memory = kv_cache_tensor(cache).data;
    for (size_t i = 0; i < client->count; i++) {
        if (i >= computed)
            memory[client->pages[i]] = client->digests[i].bytes[0];
        ck_assert_uint_eq(memory[client->pages[i]], client->digests[i].bytes[0]);
    }
    kv_cache_publish(cache, &client->table, client->count);
}

TEST_EACH(under_any_order_all_sequences_end_and_none_reads_a_wrong_page, 50)
{
    uint64_t seed = (uint64_t)_i;
    struct client clients[12];
    start(MOST_PAGES, (size_t)_i % 2);
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        char text[MOST_PAGES + 1] = {0};
        for (size_t at = random_next(&seed) % MOST_PAGES + 1; at-- > 0;)
            text[at] = random_next(&seed) % 4 ? 'a' : 'b';
        begin(&clients[i], text, "");
        clients[i].count = random_next(&seed) % clients[i].last_count + 1;
    }

    for (size_t left = COUNT_OF(clients), idle_turns = 0; left > 0;) {
        struct client *client = &clients[random_next(&seed) % COUNT_OF(clients)];
        ck_assert_msg(idle_turns++ < 10000, "the rest all wait");
        bool is_cancelled = client->count > 0 && random_next(&seed) % 500 == 0 && _i % 3 == 0;
        size_t had = client->table.count;
        if (!is_cancelled) {
            if (client->count == 0 || client->gate.is_closed || !reserve(client, client->count))
                continue;
            compute_and_check(client, had > 0 ? had : client->table.published_count);
        }

        idle_turns = 0;
        if (is_cancelled || client->count++ == client->last_count) {
            kv_cache_leave(cache, &client->table);
            client->count = 0;
            left--;
        }
    }

    struct kv_cache_usage usage = kv_cache_usage(cache);
    ck_assert(usage.used_bytes == 0 && usage.running_tables == 0 && usage.waiting_tables == 0);
    kv_cache_destroy(cache);
}
