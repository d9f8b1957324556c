/* pages.h: where a key/value cache keeps each number. kernels/ops.h defines the ops that use it.
 *
 * In a page, one head's keys are [D][PAGE_TOKENS], so that a vector holds one element of many keys
 * and a score needs no sum across lanes. Its values follow as [PAGE_TOKENS][D]. */
#pragma once

#include "kernels/kernel.h"
#include "kernels/reference/walk.h"

enum cache_axis {
    CACHE_PAGE,
    CACHE_LAYER,
    CACHE_HEAD,
    CACHE_HALF, /* keys, then values */
    CACHE_ELEMENT,
    CACHE_RANK,
};

/* The axes of q, k and v after their leading 1. */
enum heads_axis {
    HEADS_TOKEN = 1,
    HEADS_HEAD,
    HEADS_SIZE,
};

/* Where a head's part of a page starts. These offsets all count elements. */
static inline int64_t page_offset(const struct tensor *cache, int64_t page, int64_t layer,
                                  int64_t head)
{
    return page * cache->strides[CACHE_PAGE] + layer * cache->strides[CACHE_LAYER] +
           head * cache->strides[CACHE_HEAD];
}

/* From there to the value at a place in the page. The key is at `place`, PAGE_TOKENS apart. */
static inline int64_t page_value_offset(int64_t place, int64_t head_size)
{
    return (PAGE_TOKENS + place) * head_size;
}

/* One head's key and value in a slot. */
struct cache_entry {
    struct row key, value;
};

static inline struct cache_entry cache_entry_at(const struct tensor *cache, int64_t slot,
                                                int64_t layer, int64_t head)
{
    int64_t size = cache->shape.dims[CACHE_ELEMENT] / PAGE_TOKENS, place = slot % PAGE_TOKENS;
    int64_t start = page_offset(cache, slot / PAGE_TOKENS, layer, head);
    return (struct cache_entry){
        .key = {cache->data, cache->dtype, start + place, PAGE_TOKENS},
        .value = {cache->data, cache->dtype, start + page_value_offset(place, size), 1},
    };
}

/* Where one head of one token starts in q, k, v or a result. */
static inline int64_t head_offset(const struct tensor *heads, int64_t token, int64_t head)
{
    return token * heads->strides[HEADS_TOKEN] + head * heads->strides[HEADS_HEAD];
}

/* An entry of a page table, or a token's slot or position. */
static inline int64_t paged_integer(const struct tensor *list, int64_t i)
{
    return ((const int32_t *)list->data)[i * list->strides[list->shape.rank - 1]];
}

/* Where paged_attention's bias has the entry for a key so many positions before its query. */
static inline int64_t bias_offset(const struct tensor *bias, int64_t head, int64_t distance)
{
    int64_t last = bias->shape.dims[1] - 1, column = distance < last ? distance : last;
    return head * bias->strides[0] + column * bias->strides[1];
}

/* The first position that a query sees. */
static inline int64_t window_start(const struct paged_attrs *attrs, int64_t position)
{
    return attrs->window > 0 && position >= attrs->window ? position + 1 - attrs->window : 0;
}
