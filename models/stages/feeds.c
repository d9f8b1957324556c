#include "models/stages/feeds.h"

#include <fnmatch.h>

#define TOKEN_COUNT (-1)

static const char *const input_names[FEED_SOURCE_COUNT] = {
    "input_ids",       "token_type_ids", "attention_mask", "position_ids",     "prompt_tokens",
    "attended_tokens", "shown_tokens",   "mask_positions", "past_key_values*", "use_cache_branch",
};

/* A cache is [batch,heads,past tokens,head size], or another order after the batch. */
static bool shape_empty_cache(const struct dims *declared, struct shape *shape)
{
    *shape = (struct shape){.rank = declared->rank};
    for (int axis = 0; axis < declared->rank; axis++) {
        const struct dim *size = declared->at[axis];
        shape->dims[axis] = dim_is_constant(size) ? size->low : axis == 0;
    }
    return shape_elements(shape) == 0;
}

/* False if the input's own shape does not allow it. */
static bool shape_feed(const struct dims *declared, struct feed *feed)
{
    switch (feed->source) {
    case FROM_PROMPT:
    case FROM_ATTENDED:
    case FROM_SHOWN:
        return declared->rank == 0;
    case FROM_MASK_POSITIONS:
        feed->shape = (struct shape){.rank = 1};
        return declared->rank == 1;
    case FROM_CACHE:
        return shape_empty_cache(declared, &feed->shape);
    case FROM_CACHE_SWITCH:
        feed->shape = (struct shape){declared->rank, {1}};
        return declared->rank <= 1;
    default:
        feed->shape = (struct shape){2, {1, TOKEN_COUNT}};
        return declared->rank == 2 && !dim_is_constant(declared->at[1]);
    }
}

enum status feeds_find(const struct contract *contract, struct arena *arena,
                       const struct feed **feeds, struct error *err)
{
    struct feed *found = ARENA_NEW(arena, struct feed, contract->input_count);
    if (!found)
        return arena_fail(arena, err);

    for (size_t i = 0; i < contract->input_count; i++) {
        const struct terminal *input = &contract->inputs[i];
        struct feed *feed = &found[i];
        while (feed->source < FEED_SOURCE_COUNT &&
               fnmatch(input_names[feed->source], input->name, 0) != 0)
            feed->source++;

        if (feed->source == FEED_SOURCE_COUNT || !shape_feed(&input->shape, feed))
            return fail(err, ST_UNSUPPORTED,
                        "its input '%.200s' is %s, and a tokenizer gives only input_ids, "
                        "token_type_ids, attention_mask and position_ids, of any length, and empty "
                        "past_key_values",
                        input->name, dims_text(&input->shape).text);
    }
    *feeds = found;
    return ST_OK;
}

static int64_t element_at(const struct feed *feed, const struct fed_text *text, int64_t at)
{
    int64_t count = (int64_t)text->tokens->count;
    switch (feed->source) {
    case FROM_IDS:
        return text->tokens->ids[at];
    case FROM_TYPES:
        return text->has_token_types ? text->tokens->type_ids[at] : 0;
    case FROM_MASK:
        return at < count - text->unattended_tokens;
    case FROM_POSITIONS:
        return text->first_position + at;
    case FROM_PROMPT:
        return text->prompt_tokens;
    case FROM_ATTENDED:
        return count - text->unattended_tokens;
    case FROM_SHOWN:
        return text->shows_tokens ? count : 0;
    case FROM_MASK_POSITIONS:
        return text->mask_positions[at];
    default:
        return 0;
    }
}

enum status feeds_make_inputs(const struct feed *feeds, const struct contract *contract,
                              const struct fed_text *text, struct arena *arena,
                              struct tensor **inputs, struct error *err)
{
    if (!(*inputs = ARENA_NEW(arena, struct tensor, contract->input_count)))
        return arena_fail(arena, err);

    for (size_t i = 0; i < contract->input_count; i++) {
        struct shape shape = feeds[i].shape;
        if (shape.dims[1] == TOKEN_COUNT)
            shape.dims[1] = (int64_t)text->tokens->count;
        if (feeds[i].source == FROM_MASK_POSITIONS)
            shape.dims[0] = text->mask_count;

        struct tensor *input = &(*inputs)[i];
        *input = tensor_dense(NULL, contract->inputs[i].dtype, &shape);
        if (!(input->data = arena_alloc(arena, input->size_bytes)))
            return arena_fail(arena, err);

        int64_t count = shape_elements(&shape);
        for (int64_t at = 0; at < count; at++)
            element_store_int(input->data, input->dtype, at, element_at(&feeds[i], text, at));
    }
    return ST_OK;
}
