#include "text/tokenizer/trie.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

#define FREE UINT32_MAX

/* A node with several children looks for room no further back than this from the last slot in
 * use. That bounds the search, and nodes with one child fill the holes that it leaves. */
#define SEARCH_SLOTS 512U

/* A node whose children are not placed yet, and the sorted keys that pass through it. */
struct pending {
    uint32_t node, depth, first, end;
};

struct builder {
    const struct trie_key *keys;
    struct trie_node *nodes;
    uint32_t capacity, first_free, used;
    struct pending *stack; /* no key is in two entries, which bounds it */
    size_t stack_count;
};

static int compare_keys(const void *left, const void *right)
{
    const struct trie_key *a = left;
    const struct trie_key *b = right;
    int order = memcmp(a->text.bytes, b->text.bytes, MIN(a->text.length, b->text.length));
    if (order != 0)
        return order;
    if (a->text.length != b->text.length)
        return a->text.length < b->text.length ? -1 : 1;
    return (a->value > b->value) - (a->value < b->value);
}

/* Leaves room for one more node's children, and for any step from them. */
static bool reserve_slots(struct builder *builder)
{
    uint32_t needed = builder->used + 2 * BYTE_VALUES;
    if (needed <= builder->capacity)
        return true;
    if (needed > INT32_MAX / sizeof *builder->nodes)
        return false;

    struct trie_node *nodes = realloc(builder->nodes, 2 * (size_t)needed * sizeof *nodes);
    if (!nodes)
        return false;
    builder->nodes = nodes;
    while (builder->capacity < 2 * needed)
        nodes[builder->capacity++] = (struct trie_node){.parent = FREE, .value = TRIE_NO_VALUE};
    return true;
}

static uint32_t find_base(struct builder *builder, const uint8_t *labels, size_t count)
{
    while (builder->nodes[builder->first_free].parent != FREE)
        builder->first_free++;

    uint32_t slot = builder->first_free;
    if (count > 1 && builder->used > slot + SEARCH_SLOTS)
        slot = builder->used - SEARCH_SLOTS;

    for (uint32_t base = slot - labels[0];; base++) {
        size_t fitting = 0;
        while (fitting < count && builder->nodes[base + labels[fitting]].parent == FREE)
            fitting++;
        if (fitting == count)
            return base;
    }
}

static void place_children(struct builder *builder, struct pending parent)
{
    const struct trie_key *keys = builder->keys;
    uint32_t key = parent.first;
    for (; key < parent.end && keys[key].text.length == parent.depth; key++)
        builder->nodes[parent.node].value = keys[key].value;

    uint8_t labels[BYTE_VALUES];
    uint32_t firsts[BYTE_VALUES + 1];
    size_t count = 0;
    for (; key < parent.end; key++) {
        uint8_t label = (uint8_t)keys[key].text.bytes[parent.depth];
        if (count == 0 || label != labels[count - 1]) {
            labels[count] = label;
            firsts[count++] = key;
        }
    }
    if (count == 0)
        return;
    firsts[count] = parent.end;

    uint32_t base = find_base(builder, labels, count);
    builder->nodes[parent.node].base = base;
    builder->used = MAX(builder->used, base + labels[count - 1] + 1);
    for (size_t i = 0; i < count; i++) {
        builder->nodes[base + labels[i]].parent = parent.node;
        builder->stack[builder->stack_count++] =
            (struct pending){base + labels[i], parent.depth + 1, firsts[i], firsts[i + 1]};
    }
}

static enum status place_all(struct builder *builder, size_t count, struct trie *trie,
                             struct arena *arena, struct error *err)
{
    builder->stack[builder->stack_count++] = (struct pending){TRIE_ROOT, 0, 0, (uint32_t)count};
    do {
        if (!reserve_slots(builder))
            return fail_no_memory(err);
        place_children(builder, builder->stack[--builder->stack_count]);
    } while (builder->stack_count > 0);

    size_t size_bytes = (builder->used + BYTE_VALUES) * sizeof *builder->nodes;
    void *nodes = arena_alloc(arena, size_bytes);
    if (!nodes)
        return arena_fail(arena, err);
    trie->nodes = memcpy(nodes, builder->nodes, size_bytes);
    return ST_OK;
}

enum status trie_build(struct trie *trie, struct trie_key *keys, size_t count, struct arena *arena,
                       struct error *err)
{
    qsort(keys, count, sizeof *keys, compare_keys);

    /* No child sits in the first slots, so no base is negative, and a leaf's base can be 0. */
    struct builder builder = {.keys = keys, .first_free = BYTE_VALUES, .used = BYTE_VALUES};
    builder.stack = malloc((count + 1) * sizeof *builder.stack);
    enum status status;
    if (builder.stack)
        status = place_all(&builder, count, trie, arena, err);
    else
        status = fail_no_memory(err);

    free(builder.stack);
    free(builder.nodes);
    return status;
}
