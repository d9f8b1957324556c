#include "text/tokenizer/vocabulary.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

static enum status read_map(const json_t *tokens, struct trie_key *keys, struct error *err)
{
    const char *token;
    json_t *id;
    json_object_foreach((json_t *)tokens, token, id)
    {
        if (!spec_is_count(id) || json_integer_value(id) > MAX_TOKEN_ID)
            return fail(err, ST_INVALID, "the id of \"%.200s\" must be a whole number from 0 to %d",
                        token, MAX_TOKEN_ID);
        *keys++ = (struct trie_key){{token, strlen(token)}, (int32_t)json_integer_value(id)};
    }
    return ST_OK;
}

static enum status read_list(const json_t *tokens, struct trie_key *keys, struct error *err)
{
    for (size_t id = 0; id < json_array_size(tokens); id++) {
        const json_t *token = json_array_get(json_array_get(tokens, id), 0);
        if (!json_is_string(token))
            return fail(err, ST_INVALID, "entry %zu of the vocabulary must be [token, score]", id);
        keys[id] = (struct trie_key){spec_string(token), (int32_t)id};
    }
    return ST_OK;
}

static enum status index_tokens(struct tokenizer_loader *loader, struct trie_key *keys,
                                size_t count, struct vocabulary *vocabulary)
{
    *vocabulary = (struct vocabulary){.token_count = count};
    size_t total_bytes = 0;
    for (size_t i = 0; i < vocabulary->token_count; i++) {
        vocabulary->id_count = MAX(vocabulary->id_count, (size_t)keys[i].value + 1);
        total_bytes += keys[i].text.length;
    }

    char *pool = arena_alloc(loader->arena, total_bytes);
    vocabulary->spellings = ARENA_NEW(loader->arena, struct text, vocabulary->id_count);
    if (!pool || !vocabulary->spellings)
        return arena_fail(loader->arena, loader->err);

    for (size_t i = 0; i < vocabulary->token_count; i++) {
        if (keys[i].text.length > 0)
            memcpy(pool, keys[i].text.bytes, keys[i].text.length);
        keys[i].text.bytes = pool;
        vocabulary->spellings[keys[i].value] = keys[i].text;
        pool += keys[i].text.length;
    }
    return trie_build(&vocabulary->ids, keys, vocabulary->token_count, loader->arena, loader->err);
}

/* The caller frees them. */
static enum status allocate_keys(size_t count, struct trie_key **keys, struct error *err)
{
    if (count == 0 || count > MAX_TOKEN_ID)
        return fail(err, ST_INVALID, "the vocabulary has %zu tokens; expected 1 to %d", count,
                    MAX_TOKEN_ID);
    *keys = calloc(count, sizeof **keys);
    return *keys ? ST_OK : fail_no_memory(err);
}

enum status vocabulary_load(struct tokenizer_loader *loader, const json_t *tokens,
                            struct vocabulary *vocabulary)
{
    size_t count = json_is_array(tokens) ? json_array_size(tokens) : json_object_size(tokens);
    struct trie_key *keys;
    TRY(allocate_keys(count, &keys, loader->err));

    enum status status = (json_is_array(tokens) ? read_list : read_map)(tokens, keys, loader->err);
    if (status == ST_OK)
        status = index_tokens(loader, keys, count, vocabulary);
    free(keys);
    return status;
}

enum status vocabulary_from_list(struct tokenizer_loader *loader, const struct text *tokens,
                                 size_t count, struct vocabulary *vocabulary)
{
    struct trie_key *keys;
    TRY(allocate_keys(count, &keys, loader->err));

    size_t key_count = 0;
    for (size_t id = 0; id < count; id++)
        if (tokens[id].length > 0)
            keys[key_count++] = (struct trie_key){tokens[id], (int32_t)id};
    enum status status = index_tokens(loader, keys, key_count, vocabulary);
    free(keys);
    return status;
}

enum status vocabulary_require(const struct vocabulary *vocabulary, struct text token,
                               const char *role, int32_t *id, struct error *err)
{
    *id = trie_find(&vocabulary->ids, token);
    if (*id != TRIE_NO_VALUE)
        return ST_OK;
    return fail(err, ST_INVALID, "%s \"%.*s\" is not in the vocabulary", role,
                TEXT_ARGUMENTS(token));
}
