#include "base/table.h"

#include <string.h>

struct table_slot {
    uint64_t hash;
    void *entry;
};

uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size_bytes)
{
    /* FNV-1a, whose high bits are the well-mixed ones, so they are folded down at the end. */
    hash ^= 0xcbf29ce484222325;
    for (size_t i = 0; i < size_bytes; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
    return hash ^ hash >> 32;
}

void *table_find(const struct table *table, uint64_t hash,
                 bool (*matches)(const void *entry, const void *key), const void *key)
{
    if (table->count == 0)
        return NULL;

    size_t mask = table->capacity - 1;
    for (size_t i = hash & mask; table->slots[i].entry; i = (i + 1) & mask)
        if (table->slots[i].hash == hash && matches(table->slots[i].entry, key))
            return table->slots[i].entry;
    return NULL;
}

static void place(struct table *table, struct table_slot slot)
{
    size_t mask = table->capacity - 1;
    size_t i = slot.hash & mask;
    while (table->slots[i].entry)
        i = (i + 1) & mask;

    table->slots[i] = slot;
    table->count++;
}

bool table_add(struct table *table, struct arena *arena, uint64_t hash, void *entry)
{
    if (2 * table->count >= table->capacity) {
        struct table larger = {.capacity = table->capacity ? 2 * table->capacity : 32};
        larger.slots = ARENA_NEW(arena, struct table_slot, larger.capacity);
        if (!larger.slots)
            return false;

        for (size_t i = 0; i < table->capacity; i++)
            if (table->slots[i].entry)
                place(&larger, table->slots[i]);
        *table = larger;
    }

    place(table, (struct table_slot){hash, entry});
    return true;
}

void table_clear(struct table *table)
{
    if (table->count > 0)
        memset(table->slots, 0, table->capacity * sizeof *table->slots);
    table->count = 0;
}
