#include "text/tokenizer/word_cache.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/unit/harness.h"

TEST(a_word_is_found_only_whole)
{
    struct word_cache *cache = word_cache_create();
    int32_t ids[WORD_CACHE_MAX_IDS];
    ck_assert_uint_eq(word_cache_find(cache, text_of(" tensord"), ids), 0);

    word_cache_add(cache, text_of(" tensord"), (struct token[]){{.id = 7}, {.id = 70000}}, 2);
    ck_assert_uint_eq(word_cache_find(cache, text_of(" tensor"), ids), 0);
    ck_assert_uint_eq(word_cache_find(cache, text_of(" tensord"), ids), 2);
    ck_assert_int_eq(ids[0], 7);
    ck_assert_int_eq(ids[1], 70000);
    free(cache);
}

TEST(a_word_is_kept_only_if_it_fits_with_its_ids)
{
    struct word_cache *cache = word_cache_create();
    const char bytes[WORD_CACHE_SLOT_BYTES + 1] = {0};
    const struct token tokens[2] = {0};
    int32_t ids[WORD_CACHE_MAX_IDS];

    for (size_t length = 1; length <= sizeof bytes; length++) {
        word_cache_add(cache, (struct text){bytes, length}, tokens, 2);
        ck_assert_uint_eq(word_cache_find(cache, (struct text){bytes, length}, ids),
                          length + 2 * sizeof *ids <= WORD_CACHE_SLOT_BYTES ? 2 : 0);
    }
    free(cache);
}

/* More words than slots, each spelling its own id. Returns NULL if all that it found was right. */
static void *churn(void *cache)
{
    for (int32_t turn = 0; turn < 100000; turn++) {
        char bytes[16];
        int32_t id = turn % 20000, ids[WORD_CACHE_MAX_IDS];
        struct text word = {bytes, (size_t)snprintf(bytes, sizeof bytes, "%d", id)};

        size_t count = word_cache_find(cache, word, ids);
        if (count == 0)
            word_cache_add(cache, word, (struct token[]){{.id = id}, {.id = -id}}, 2);
        else if (count != 2 || ids[0] != id || ids[1] != -id)
            return cache;
    }
    return NULL;
}

TEST(threads_that_replace_each_others_words_find_no_wrong_ids)
{
    struct word_cache *cache = word_cache_create();
    pthread_t other;
    void *result;
    ck_assert_int_eq(pthread_create(&other, NULL, churn, cache), 0);
    ck_assert_ptr_null(churn(cache));
    ck_assert_int_eq(pthread_join(other, &result), 0);
    ck_assert_ptr_null(result);
    free(cache);
}
