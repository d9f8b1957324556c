/* trie.h: maps byte strings to numbers, a byte at a time.
 *
 * It is a double array: a node's child for a byte is at `base + byte`, if that slot names the node
 * as its parent. So a step is one load, whatever the text. */
#pragma once

#include "text/tokenizer/tokenizer.h"

#define BYTE_VALUES 256U

#define TRIE_ROOT 1U
#define TRIE_DEAD 0U /* where a walk ends up, and stays, once no key continues it */
#define TRIE_NO_VALUE (-1)

struct trie_node {
    uint32_t base, parent;
    int32_t value;
};

struct trie {
    const struct trie_node *nodes;
};

struct trie_key {
    struct text text;
    int32_t value;
};

/* Reorders the keys. Of equal keys, that with the largest value counts. */
MUST_CHECK enum status trie_build(struct trie *trie, struct trie_key *keys, size_t count,
                                  struct arena *arena, struct error *err);

static inline uint32_t trie_step(const struct trie *trie, uint32_t node, char byte)
{
    uint32_t child = trie->nodes[node].base + (uint8_t)byte;
    return trie->nodes[child].parent == node ? child : TRIE_DEAD;
}

static inline uint32_t trie_walk(const struct trie *trie, uint32_t node, struct text text)
{
    for (size_t i = 0; i < text.length && node != TRIE_DEAD; i++)
        node = trie_step(trie, node, text.bytes[i]);
    return node;
}

static inline int32_t trie_value(const struct trie *trie, uint32_t node)
{
    return trie->nodes[node].value;
}

static inline int32_t trie_find(const struct trie *trie, struct text text)
{
    return trie_value(trie, trie_walk(trie, TRIE_ROOT, text));
}

/* The value of the longest key that continues `node` with the bytes from `*position` on, which
 * then moves past them. TRIE_NO_VALUE if no key takes even one byte. */
static inline int32_t trie_longest(const struct trie *trie, uint32_t node, struct text text,
                                   size_t *position)
{
    int32_t value = TRIE_NO_VALUE;
    for (size_t i = *position; i < text.length && node != TRIE_DEAD; i++) {
        node = trie_step(trie, node, text.bytes[i]);
        if (trie_value(trie, node) != TRIE_NO_VALUE) {
            value = trie_value(trie, node);
            *position = i + 1;
        }
    }
    return value;
}
