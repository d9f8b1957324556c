/* table.h: a hash set of pointers, which lives in an arena. A zeroed struct is an empty table. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"

struct table {
    struct table_slot *slots;
    size_t capacity, count;
};

/* Chains: the hash of earlier bytes, or 0, goes in as `hash`. Not for keys that clients choose. */
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size_bytes);

/* The entry with this hash that matches the key, or NULL. */
void *table_find(const struct table *table, uint64_t hash,
                 bool (*matches)(const void *entry, const void *key), const void *key);

/* Adds an entry that is not there yet. False if the arena fails. */
MUST_CHECK bool table_add(struct table *table, struct arena *arena, uint64_t hash, void *entry);

/* Empties the table and keeps its memory. */
void table_clear(struct table *table);
