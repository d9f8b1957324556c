#include "text/tokenizer/word_cache.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <xxhash.h>

/* 2 MiB, of which only the pages in use become resident. */
#define SLOT_COUNT 8192

struct cached_word {
    atomic_bool is_in_use;
    uint8_t length, id_count;
    _Alignas(int32_t) char bytes[WORD_CACHE_SLOT_BYTES]; /* the word, and then its ids */
};

struct word_cache {
    struct cached_word slots[SLOT_COUNT];
};

struct word_cache *word_cache_create(void)
{
    return calloc(1, sizeof(struct word_cache));
}

/* NULL if the word and so many ids would not fit, or if another thread has the slot. */
static struct cached_word *take_slot(struct word_cache *cache, struct text word, size_t id_count)
{
    if (word.length + id_count * sizeof(int32_t) > WORD_CACHE_SLOT_BYTES)
        return NULL;

    struct cached_word *slot = &cache->slots[XXH3_64bits(word.bytes, word.length) % SLOT_COUNT];
    return atomic_exchange_explicit(&slot->is_in_use, true, memory_order_acquire) ? NULL : slot;
}

static void release_slot(struct cached_word *slot)
{
    atomic_store_explicit(&slot->is_in_use, false, memory_order_release);
}

size_t word_cache_find(struct word_cache *cache, struct text word, int32_t ids[WORD_CACHE_MAX_IDS])
{
    struct cached_word *slot = take_slot(cache, word, 1);
    if (!slot)
        return 0;

    bool is_there =
        slot->length == word.length && memcmp(slot->bytes, word.bytes, word.length) == 0;
    size_t count = is_there ? slot->id_count : 0;
    for (size_t i = 0; i < count; i++)
        memcpy(&ids[i], slot->bytes + word.length + i * sizeof *ids, sizeof *ids);
    release_slot(slot);
    return count;
}

void word_cache_add(struct word_cache *cache, struct text word, const struct token *tokens,
                    size_t count)
{
    struct cached_word *slot = take_slot(cache, word, count);
    if (!slot)
        return;

    slot->length = (uint8_t)word.length;
    slot->id_count = (uint8_t)count;
    memcpy(slot->bytes, word.bytes, word.length);
    for (size_t i = 0; i < count; i++)
        memcpy(slot->bytes + word.length + i * sizeof(int32_t), &tokens[i].id, sizeof(int32_t));
    release_slot(slot);
}
