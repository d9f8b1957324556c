/* paged.c: the key/value cache, a token and a head at a time. */
#include <math.h>

#include "kernels/pages.h"
#include "kernels/reference/reference.h"

void reference_cache_write(const struct call *call)
{
    const struct tensor *keys = &call->in[1], *values = &call->in[2];
    const int64_t *dims = keys->shape.dims;

    for (int64_t token = 0; token < dims[HEADS_TOKEN]; token++) {
        for (int64_t head = 0; head < dims[HEADS_HEAD]; head++) {
            struct cache_entry entry = cache_entry_at(
                &call->out[0], paged_integer(&call->in[3], token), call->attrs->paged.layer, head);
            struct row k = row_at(keys, head_offset(keys, token, head));
            struct row v = row_at(values, head_offset(values, token, head));
            for (int64_t d = 0; d < dims[HEADS_SIZE]; d++) {
                row_store(&entry.key, d, row_load(&k, d));
                row_store(&entry.value, d, row_load(&v, d));
            }
        }
    }
}

/* Sums are kept relative to the largest score so far. */
static void attend(const struct call *call, int64_t token, int64_t head)
{
    const struct paged_attrs *attrs = &call->attrs->paged;
    const struct tensor *queries = &call->in[0], *cache = &call->in[1], *bias = call_input(call, 4);
    int64_t size = queries->shape.dims[HEADS_SIZE];
    int64_t key_head = head / (queries->shape.dims[HEADS_HEAD] / cache->shape.dims[CACHE_HEAD]);
    int64_t position = paged_integer(&call->in[3], token);
    struct row q = row_at(queries, head_offset(queries, token, head));

    double largest = -INFINITY, total = 0;
    double sums[ATTENTION_MAX_HEAD_SIZE] = {0};
    for (int64_t p = window_start(attrs, position); p <= position; p++) {
        int64_t slot = paged_integer(&call->in[2], p / PAGE_TOKENS) * PAGE_TOKENS + p % PAGE_TOKENS;
        struct cache_entry entry = cache_entry_at(cache, slot, attrs->layer, key_head);

        double score = 0;
        for (int64_t d = 0; d < size; d++)
            score += row_load(&q, d) * row_load(&entry.key, d);
        score *= attrs->scale;
        if (tensor_is_present(bias))
            score +=
                element_load_double(bias->data, bias->dtype, bias_offset(bias, head, position - p));

        double top = fmax(largest, score), decay = exp(largest - top), weight = exp(score - top);
        largest = top;
        total = total * decay + weight;
        for (int64_t d = 0; d < size; d++)
            sums[d] = sums[d] * decay + weight * row_load(&entry.value, d);
    }

    struct row y = row_at(&call->out[0], head_offset(&call->out[0], token, head));
    for (int64_t d = 0; d < size; d++)
        row_store(&y, d, sums[d] / total);
}

void reference_paged_attention(const struct call *call)
{
    const int64_t *dims = call->in[0].shape.dims;
    for (int64_t token = 0; token < dims[HEADS_TOKEN]; token++)
        for (int64_t head = 0; head < dims[HEADS_HEAD]; head++)
            attend(call, token, head);
}
