/* store.c: two caches that drop what was used longest ago. Grammars compile outside the lock. */
#include "text/grammar/store.h"

#include <pthread.h>
#include <stdlib.h>

#include "text/grammar/lexicon.h"
#include "text/grammar/rule.h"

#define MAX_CACHED_GRAMMARS 128
#define MAX_CACHED_BYTES (32 * MIB)
#define MAX_CACHED_MASKS 256

struct saved_mask {
    struct mask_key key;
    uint64_t last_use;
    uint64_t *words; /* NULL while the entry is unused */
};

struct grammar_store {
    struct grammar_vocabulary vocabulary;
    pthread_mutex_t lock; /* guards the rest */

    struct lexicon *lexicon;  /* set once, before any grammar is given out */
    struct grammar *grammars; /* the latest first; being here counts as a user */
    uint64_t clock;
    struct saved_mask masks[MAX_CACHED_MASKS];
};

enum status grammar_store_create(struct grammar_vocabulary vocabulary, struct grammar_store **out,
                                 struct error *err)
{
    struct grammar_store *store = calloc(1, sizeof *store);
    if (!store)
        return fail_no_memory(err);

    store->vocabulary = vocabulary;
    pthread_mutex_init(&store->lock, NULL);
    *out = store;
    return ST_OK;
}

static void drop_user(struct grammar *grammar)
{
    if (--grammar->user_count == 0)
        grammar_destroy(grammar);
}

static void trim(struct grammar_store *store, size_t most)
{
    size_t count = 0, size_bytes = 0;
    for (struct grammar **link = &store->grammars; *link;) {
        struct grammar *grammar = *link;
        if (count < most && size_bytes + grammar->arena.held_bytes <= MAX_CACHED_BYTES) {
            count++;
            size_bytes += grammar->arena.held_bytes;
            link = &grammar->next;
        } else {
            *link = grammar->next;
            drop_user(grammar);
        }
    }
}

void grammar_store_destroy(struct grammar_store *store)
{
    if (!store)
        return;

    trim(store, 0);
    for (size_t i = 0; i < MAX_CACHED_MASKS; i++)
        free(store->masks[i].words);
    lexicon_destroy(store->lexicon);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

static void put_first(struct grammar_store *store, struct grammar *grammar)
{
    grammar->user_count++;
    grammar->next = store->grammars;
    store->grammars = grammar;
}

static struct grammar *find_grammar(struct grammar_store *store, struct text key)
{
    struct grammar **link = &store->grammars;
    while (*link && !texts_equal((*link)->key, key))
        link = &(*link)->next;

    struct grammar *grammar = *link;
    if (grammar) {
        *link = grammar->next;
        put_first(store, grammar);
    }
    return grammar;
}

enum status grammar_acquire(struct grammar_store *store, struct text key, grammar_build_fn *build,
                            const void *context, struct grammar **out, struct error *err)
{
    pthread_mutex_lock(&store->lock);
    enum status status =
        store->lexicon ? ST_OK : lexicon_create(store->vocabulary, &store->lexicon, err);
    *out = find_grammar(store, key);
    pthread_mutex_unlock(&store->lock);
    if (status != ST_OK || *out)
        return status;

    struct grammar *grammar;
    TRY(grammar_build(build, context, &grammar, err));
    grammar->key = (struct text){arena_strndup(&grammar->arena, key.bytes, key.length), key.length};
    if (!grammar->key.bytes) {
        grammar_destroy(grammar);
        return fail_no_memory(err);
    }

    pthread_mutex_lock(&store->lock);
    grammar->serial = ++store->clock;
    grammar->user_count = 1;
    put_first(store, grammar);
    trim(store, MAX_CACHED_GRAMMARS);
    pthread_mutex_unlock(&store->lock);

    *out = grammar;
    return ST_OK;
}

void grammar_release(struct grammar_store *store, struct grammar *grammar)
{
    if (!grammar)
        return;
    pthread_mutex_lock(&store->lock);
    drop_user(grammar);
    pthread_mutex_unlock(&store->lock);
}

const struct lexicon *store_lexicon(const struct grammar_store *store)
{
    return store->lexicon;
}

bool store_recall_mask(struct grammar_store *store, const struct mask_key *key, uint64_t *mask)
{
    bool is_found = false;
    pthread_mutex_lock(&store->lock);
    for (size_t i = 0; i < MAX_CACHED_MASKS && store->masks[i].words && !is_found; i++) {
        struct saved_mask *saved = &store->masks[i];
        is_found = memcmp(&saved->key, key, sizeof *key) == 0;
        if (is_found) {
            saved->last_use = ++store->clock;
            mask_unite(mask, saved->words, mask_words(store->vocabulary.count));
        }
    }
    pthread_mutex_unlock(&store->lock);
    return is_found;
}

void store_save_mask(struct grammar_store *store, const struct mask_key *key, const uint64_t *mask)
{
    size_t size_bytes = mask_words(store->vocabulary.count) * sizeof *mask;
    pthread_mutex_lock(&store->lock);
    struct saved_mask *oldest = store->masks;
    for (size_t i = 1; i < MAX_CACHED_MASKS; i++)
        if (store->masks[i].last_use < oldest->last_use)
            oldest = &store->masks[i];

    /* With no memory for it, the mask is only found again next time. */
    uint64_t *words = oldest->words ? oldest->words : malloc(size_bytes);
    if (words)
        *oldest = (struct saved_mask){*key, ++store->clock, memcpy(words, mask, size_bytes)};
    pthread_mutex_unlock(&store->lock);
}
