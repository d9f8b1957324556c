/* scratch.h: the working memory of one call, and text that remembers where it came from. */
#pragma once

#include <string.h>

#include "base/utf8.h"
#include "text/tokenizer/tokenizer.h"

struct scratch {
    struct arena arena;
    struct error *err;
    bool tracks_origins;
    void *regex_match; /* regex.c's, made on first use */

    struct coroutine *coroutine; /* if the stages run in one, and so can pause */
    int64_t steps_left;          /* until they do */
};

MUST_CHECK enum status scratch_pause(struct scratch *scratch);

/* Counts work, of which a step is about what one stage does with one byte. Each loop that grows
 * with the text calls it, unless it merely scans. It fails if nobody wants the tokens any more. */
MUST_CHECK static inline enum status scratch_spend(struct scratch *scratch, size_t steps)
{
    scratch->steps_left -= (int64_t)steps;
    return scratch->steps_left >= 0 ? ST_OK : scratch_pause(scratch);
}

/* The most bytes that a tight loop takes between two such calls. */
#define SCRATCH_RUN_BYTES ((size_t)4096)

/* Counts a step for each turn of a tight loop, a run of them at a time. */
MUST_CHECK static inline enum status scratch_spend_turn(struct scratch *scratch, size_t turn)
{
    return (turn + 1) % SCRATCH_RUN_BYTES ? ST_OK : scratch_spend(scratch, SCRATCH_RUN_BYTES);
}

/* An array in a scratch arena, reused from word to word. A zeroed struct is empty. */
struct scratch_array {
    void *items;
    size_t capacity;
};

MUST_CHECK enum status scratch_grow(struct scratch *scratch, struct scratch_array *array,
                                    size_t count, size_t item_bytes);

/* Makes room for `count` items, and keeps those that are there. */
MUST_CHECK static inline enum status scratch_reserve(struct scratch *scratch,
                                                     struct scratch_array *array, size_t count,
                                                     size_t item_bytes)
{
    return count <= array->capacity ? ST_OK : scratch_grow(scratch, array, count, item_bytes);
}

/* Valid UTF-8. If origins are tracked, each byte has that of its character: a range of the text in
 * the request. */
struct text_piece {
    struct text text;
    const struct text_range *origins;
};

static inline struct text_piece piece_slice(const struct text_piece *piece, size_t begin,
                                            size_t end)
{
    return (struct text_piece){{piece->text.bytes + begin, end - begin},
                               piece->origins ? piece->origins + begin : NULL};
}

static inline struct text_range piece_origin(const struct text_piece *piece, size_t position)
{
    return piece->origins ? piece->origins[position] : (struct text_range){0};
}

/* Makes a piece. A zeroed struct is empty, and setting `length` to 0 empties it again. */
struct piece_builder {
    struct scratch_array bytes, origins;
    size_t length;
};

/* Makes room for `more` bytes. */
MUST_CHECK static inline enum status builder_reserve(struct scratch *scratch,
                                                     struct piece_builder *builder, size_t more)
{
    size_t length = builder->length + more;
    if (scratch->tracks_origins)
        TRY(scratch_reserve(scratch, &builder->origins, length, sizeof(struct text_range)));
    return scratch_reserve(scratch, &builder->bytes, length, 1);
}

/* Where the next byte goes. */
static inline char *builder_end(const struct piece_builder *builder)
{
    return (char *)builder->bytes.items + builder->length;
}

/* Takes in `count` bytes that were written at the end, all from one origin. */
static inline void builder_commit(struct piece_builder *builder, size_t count,
                                  struct text_range origin)
{
    struct text_range *origins = builder->origins.items;
    for (size_t i = 0; origins && i < count; i++)
        origins[builder->length + i] = origin;
    builder->length += count;
}

MUST_CHECK static inline enum status builder_add_character(struct scratch *scratch,
                                                           struct piece_builder *builder,
                                                           int32_t character,
                                                           struct text_range origin)
{
    TRY(builder_reserve(scratch, builder, UTF8_MAX_BYTES));
    builder_commit(builder, utf8_encode(character, builder_end(builder)), origin);
    return ST_OK;
}

MUST_CHECK enum status builder_add_text(struct scratch *scratch, struct piece_builder *builder,
                                        struct text text, struct text_range origin);

/* Adds the bytes [begin, end) of a piece, with their origins. */
MUST_CHECK enum status builder_copy(struct scratch *scratch, struct piece_builder *builder,
                                    const struct text_piece *piece, size_t begin, size_t end);

/* Valid until the builder changes. */
static inline struct text_piece builder_piece(const struct piece_builder *builder)
{
    return (struct text_piece){{builder->bytes.items, builder->length}, builder->origins.items};
}

/* Moves `position` past `count` characters, or to the end. */
static inline size_t text_advance(struct text text, size_t position, size_t count)
{
    for (; count > 0 && position < text.length; count--)
        position += utf8_width(text.bytes[position]);
    return position;
}

static inline bool text_starts_with(struct text text, struct text start)
{
    return text.length >= start.length && memcmp(text.bytes, start.bytes, start.length) == 0;
}
