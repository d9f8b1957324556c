#include "text/tokenizer/word_table.h"

enum status word_table_init(struct word_table *table, size_t count, struct arena *arena,
                            struct error *err)
{
    table->home_count = 2 * count;
    size_t size_bytes = (table->home_count + WORD_TABLE_PROBES) * sizeof *table->slots;
    table->slots = arena_alloc(arena, size_bytes);
    if (!table->slots)
        return arena_fail(arena, err);

    memset(table->slots, 0xFF, size_bytes);
    return ST_OK;
}

void word_table_add(struct word_table *table, struct text word, int32_t id)
{
    struct word_search search = word_search_begin(table, word, 0, word.length);
    struct word_slot *slot = word_search_slot(&search);
    if (slot)
        *slot = (struct word_slot){search.head, search.tail, id};
}
