/* relative_attention.c: one query at a time. Scores are computed twice, so that none is stored. */
#include <math.h>

#include "base/macros.h"
#include "kernels/reference/reference.h"

/* `head` is b * H + h. */
static struct row token_row(const struct tensor *view, int64_t head, int64_t token)
{
    return row_at(view, tensor_offset(view, 2, head) + token * view->strides[2]);
}

static struct row table_row(const struct tensor *table, int64_t head, int64_t row)
{
    if (!tensor_is_present(table))
        return (struct row){0};
    return row_at(table, head % table->shape.dims[0] * table->strides[0] + row * table->strides[1]);
}

static double score(const struct call *call, int64_t head, int64_t query, int64_t key)
{
    struct row rows = row_at(&call->in[3], 0);
    int64_t farthest = call->in[3].shape.dims[0] / 2;
    int64_t row = row_load_int(&rows, farthest + MAX(-farthest, MIN(query - key, farthest)));

    struct row q = token_row(&call->in[0], head, query), k = token_row(&call->in[1], head, key);
    struct row distance_key = table_row(call_input(call, 4), head, row);
    struct row distance_query = table_row(call_input(call, 5), head, row);
    double sum = 0;
    for (int64_t d = 0; d < call->in[0].shape.dims[3]; d++)
        sum += row_load(&q, d) * (row_load(&k, d) + row_load_or_zero(&distance_key, d)) +
               row_load(&k, d) * row_load_or_zero(&distance_query, d);
    return call->attrs->attention.scale * sum;
}

static void attend(const struct call *call, int64_t head, int64_t query)
{
    int64_t keys = call->in[0].shape.dims[2], size = call->in[0].shape.dims[3];
    double largest = -INFINITY;
    for (int64_t key = 0; key < keys; key++)
        largest = apply_real(FN_MAX, largest, score(call, head, query, key));

    double total = 0;
    double sums[ATTENTION_MAX_HEAD_SIZE] = {0};
    for (int64_t key = 0; key < keys; key++) {
        double weight = exp(score(call, head, query, key) - largest);
        struct row v = token_row(&call->in[2], head, key);
        total += weight;
        for (int64_t d = 0; d < size; d++)
            sums[d] += weight * row_load(&v, d);
    }

    struct row out = token_row(&call->out[0], head, query);
    for (int64_t d = 0; d < size; d++)
        row_store(&out, d, sums[d] / total);
}

void reference_relative_attention(const struct call *call)
{
    const int64_t *dims = call->in[0].shape.dims;
    for (int64_t head = 0; head < dims[0] * dims[1]; head++)
        for (int64_t query = 0; query < dims[2]; query++)
            attend(call, head, query);
}
