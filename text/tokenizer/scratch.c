#include "text/tokenizer/scratch.h"

#include "base/coroutine.h"
#include "base/macros.h"

/* Enough for most short texts, so that their arrays grow once. */
#define FIRST_CAPACITY 64

/* Most of a long copy's time goes into faults on new pages. */
#define COPIED_BYTES_PER_STEP 16

enum status scratch_pause(struct scratch *scratch)
{
    if (scratch->coroutine)
        return coroutine_pause(scratch->coroutine);
    scratch->steps_left = INT64_MAX;
    return ST_OK;
}

static enum status copy(struct scratch *scratch, void *to, const void *from, size_t size_bytes)
{
    size_t done = 0;
    for (; size_bytes - done > SCRATCH_RUN_BYTES; done += SCRATCH_RUN_BYTES) {
        memcpy((char *)to + done, (const char *)from + done, SCRATCH_RUN_BYTES);
        TRY(scratch_spend(scratch, SCRATCH_RUN_BYTES / COPIED_BYTES_PER_STEP));
    }
    memcpy((char *)to + done, (const char *)from + done, size_bytes - done);
    return ST_OK;
}

enum status scratch_grow(struct scratch *scratch, struct scratch_array *array, size_t count,
                         size_t item_bytes)
{
    /* Positions in a piece, and so in these arrays, are held in 32 bits. */
    size_t capacity = MAX(count + FIRST_CAPACITY, 2 * array->capacity);
    if (count >= INT32_MAX || capacity > SIZE_MAX / item_bytes)
        return fail(scratch->err, ST_TOO_LARGE, "the text grows past 2 GiB while it is tokenized");

    void *items = arena_alloc(&scratch->arena, capacity * item_bytes);
    if (!items)
        return arena_fail(&scratch->arena, scratch->err);

    if (array->items)
        TRY(copy(scratch, items, array->items, array->capacity * item_bytes));
    *array = (struct scratch_array){items, capacity};
    return ST_OK;
}

enum status builder_add_text(struct scratch *scratch, struct piece_builder *builder,
                             struct text text, struct text_range origin)
{
    if (text.length == 0)
        return ST_OK;

    TRY(builder_reserve(scratch, builder, text.length));
    memcpy(builder_end(builder), text.bytes, text.length);
    builder_commit(builder, text.length, origin);
    return ST_OK;
}

enum status builder_copy(struct scratch *scratch, struct piece_builder *builder,
                         const struct text_piece *piece, size_t begin, size_t end)
{
    size_t count = end - begin;
    if (count == 0)
        return ST_OK;

    TRY(builder_reserve(scratch, builder, count));
    TRY(copy(scratch, builder_end(builder), piece->text.bytes + begin, count));
    if (piece->origins) {
        struct text_range *origins = builder->origins.items;
        TRY(copy(scratch, origins + builder->length, piece->origins + begin,
                 count * sizeof *origins));
    }
    builder->length += count;
    return ST_OK;
}
