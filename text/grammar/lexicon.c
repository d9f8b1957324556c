/* lexicon.c: sorts a model's tokens into two tries. */
#include "text/grammar/lexicon.h"

#include <stdlib.h>

#include "base/utf8.h"

/* Left out are controls, the quote and the backslash; '<', which starts a closer; and the two
 * separators that a pattern's dot does not match. */
const struct code_range plain_ranges[PLAIN_RANGE_COUNT] = {
    {' ', '!'}, {'#', ';'}, {'=', '['}, {']', 0x2027}, {0x202A, 0xD7FF}, {0xE000, LAST_CHARACTER},
};

struct lexicon_entry {
    struct text text;
    int32_t id;
};

static bool is_plain_character(int32_t character)
{
    for (size_t i = 0; i < PLAIN_RANGE_COUNT; i++)
        if (character >= plain_ranges[i].first && character <= plain_ranges[i].last)
            return true;
    return false;
}

/* 0 if the token is not plain. A bracket may open an array or object in place of a bare text. */
static size_t plain_length(struct text text)
{
    if (*text.bytes == '[' || *text.bytes == '{' ||
        utf8_valid_length(text.bytes, text.length) < text.length)
        return 0;

    size_t count = 0;
    for (size_t at = 0; at < text.length; count++)
        if (!is_plain_character(utf8_next(text.bytes, &at)))
            return 0;
    return count <= MAX_PLAIN_CHARACTERS ? count : 0;
}

static int compare_entries(const void *a, const void *b)
{
    return compare_words(((const struct lexicon_entry *)a)->text,
                         ((const struct lexicon_entry *)b)->text);
}

/* How many nodes an entry shares with the one before. Its last is its own, even if both have the
 * same bytes. */
static size_t shared_bytes(const struct lexicon_entry *entries, size_t index)
{
    if (index == 0)
        return 0;

    struct text a = entries[index - 1].text, b = entries[index].text;
    size_t count = 0;
    while (count < a.length && count + 1 < b.length && a.bytes[count] == b.bytes[count])
        count++;
    return count;
}

static bool build_trie(struct arena *arena, struct lexicon_entry *entries, size_t count,
                       struct lexicon_trie *trie)
{
    qsort(entries, count, sizeof *entries, compare_entries);
    size_t node_count = 0;
    for (size_t i = 0; i < count; i++)
        node_count += entries[i].text.length - shared_bytes(entries, i);
    trie->nodes = ARENA_NEW(arena, struct lexicon_node, node_count);
    if (!trie->nodes)
        return false;

    uint32_t path[MAX_TOKEN_BYTES] = {0};
    for (size_t i = 0; i < count; i++) {
        struct text text = entries[i].text;
        for (size_t depth = shared_bytes(entries, i); depth < text.length; depth++) {
            path[depth] = trie->count;
            trie->nodes[trie->count++] = (struct lexicon_node){
                .id = -1, .depth = (uint8_t)depth, .byte = (uint8_t)text.bytes[depth]};
        }
        trie->nodes[trie->count - 1].id = entries[i].id;
        for (size_t depth = 0; depth < text.length; depth++)
            trie->nodes[path[depth]].end = trie->count;
    }
    return true;
}

/* `entries` has room for every token. The plain ones fill it from its start, others from its end.
 */
static bool arrange(struct lexicon *lexicon, struct lexicon_entry *entries)
{
    const struct grammar_vocabulary *vocabulary = &lexicon->vocabulary;
    size_t words = mask_words(vocabulary->count);
    for (size_t n = 0; n <= MAX_PLAIN_CHARACTERS; n++) {
        lexicon->plain_up_to[n] = ARENA_NEW(&lexicon->arena, uint64_t, words);
        if (!lexicon->plain_up_to[n])
            return false;
    }

    size_t plain_count = 0, first_other = vocabulary->count;
    for (int32_t id = 0; (size_t)id < vocabulary->count; id++) {
        struct text text = vocabulary_text(vocabulary, id);
        if (text.length == 0 || text.length > MAX_TOKEN_BYTES)
            continue;

        size_t length = plain_length(text);
        entries[length ? plain_count++ : --first_other] = (struct lexicon_entry){text, id};
        if (length)
            mask_set(lexicon->plain_up_to[length], id);
    }
    for (size_t n = 1; n <= MAX_PLAIN_CHARACTERS; n++)
        mask_unite(lexicon->plain_up_to[n], lexicon->plain_up_to[n - 1], words);

    return build_trie(&lexicon->arena, entries, plain_count, &lexicon->plain) &&
           build_trie(&lexicon->arena, entries + first_other, vocabulary->count - first_other,
                      &lexicon->others);
}

enum status lexicon_create(struct grammar_vocabulary vocabulary, struct lexicon **out,
                           struct error *err)
{
    struct lexicon *lexicon = calloc(1, sizeof *lexicon);
    if (!lexicon)
        return fail_no_memory(err);
    lexicon->vocabulary = vocabulary;

    struct lexicon_entry *entries = calloc(vocabulary.count + 1, sizeof *entries);
    bool is_built = entries && arrange(lexicon, entries);
    free(entries);
    if (!is_built) {
        lexicon_destroy(lexicon);
        return fail_no_memory(err);
    }
    *out = lexicon;
    return ST_OK;
}

void lexicon_destroy(struct lexicon *lexicon)
{
    if (lexicon)
        arena_fini(&lexicon->arena);
    free(lexicon);
}
