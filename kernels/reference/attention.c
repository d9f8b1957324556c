/* attention.c: one query at a time. Scores are computed twice, so that none has to be stored. */
#include <math.h>

#include "base/macros.h"
#include "kernels/philox.h"
#include "kernels/reference/reference.h"

struct query {
    const struct call *call;
    int64_t number; /* (b * Hq + h) * Sq + i */
    struct row q, bias;
    int64_t k_offset, v_offset; /* of its key head */
    struct key_range visible, scored;
};

struct key_range visible_keys(const struct attention_attrs *attrs, int64_t query, int64_t queries,
                              int64_t keys)
{
    int64_t diagonal = attrs->causal == CAUSAL_BOTTOM_RIGHT ? query + keys - queries : query;
    int64_t right = attrs->causal == CAUSAL_NONE ? attrs->window_right : 0;

    int64_t begin = attrs->window_left < 0 ? 0 : diagonal - attrs->window_left;
    int64_t end = right < 0 ? keys : diagonal + right + 1;
    return (struct key_range){MIN(MAX(begin, 0), keys), MIN(MAX(end, 0), keys)};
}

static double rounded_score(const struct query *query, double score)
{
    return query->q.dtype == DT_F64 ? score : (float)score;
}

static double score(const struct query *query, int64_t key)
{
    const struct attention_attrs *attrs = &query->call->attrs->attention;
    if (key < query->visible.begin || key >= query->visible.end)
        return rounded_score(query, attrs->hidden_score);

    double bias = query->bias.dtype != DT_NONE ? row_load(&query->bias, key) : 0;
    if (attrs->hiding_bias != 0 && bias <= attrs->hiding_bias)
        return bias;

    const struct tensor *keys = &query->call->in[1];
    struct row k = row_at(keys, query->k_offset + key * keys->strides[2]);

    double dot = 0;
    for (int64_t d = 0; d < keys->shape.dims[3]; d++)
        dot += row_load(&query->q, d) * row_load(&k, d);
    return rounded_score(query, attrs->scale * dot + bias);
}

static bool is_kept(const struct query *query, int64_t key)
{
    const struct attention_attrs *attrs = &query->call->attrs->attention;
    if (attrs->dropout_p == 0)
        return true;

    int64_t keys = query->call->in[1].shape.dims[2];
    struct philox_block draws = dropout_draws(attrs->seed, attrs->offset, query->number, keys, key);
    return draws.words[key % 4] >= dropout_threshold(attrs->dropout_p);
}

/* Writes the query's row of `out`, and returns its lse. */
static double attend(const struct query *query, const struct row *out)
{
    const struct attention_attrs *attrs = &query->call->attrs->attention;
    const struct tensor *values = &query->call->in[2];
    int64_t width = values->shape.dims[3];

    double largest = -INFINITY;
    for (int64_t key = query->scored.begin; key < query->scored.end; key++)
        largest = apply_real(FN_MAX, largest, score(query, key));

    if (largest == -INFINITY) {
        for (int64_t d = 0; d < width; d++)
            row_store(out, d, attrs->empty_rows_are_nan && values->shape.dims[2] > 0 ? NAN : 0);
        return -INFINITY;
    }

    double total = 0;
    double sums[ATTENTION_MAX_HEAD_SIZE] = {0};
    for (int64_t key = query->scored.begin; key < query->scored.end; key++) {
        double weight = exp(score(query, key) - largest);
        total += weight;
        weight *= is_kept(query, key);

        struct row v = row_at(values, query->v_offset + key * values->strides[2]);
        for (int64_t d = 0; d < width; d++)
            sums[d] += weight * row_load(&v, d);
    }

    for (int64_t d = 0; d < width; d++)
        row_store(out, d, sums[d] / total / (1 - attrs->dropout_p));
    return largest + log(total);
}

static struct row query_row(const struct tensor *view, int64_t number)
{
    return tensor_is_present(view) ? row_at(view, tensor_offset(view, 3, number)) : (struct row){0};
}

void reference_attention(const struct call *call)
{
    const int64_t *dims = call->in[0].shape.dims;
    int64_t group = dims[1] / call->in[1].shape.dims[1];
    int64_t keys = call->in[1].shape.dims[2];
    struct tensor bias =
        tensor_broadcast(&call->in[3], &(struct shape){4, {dims[0], dims[1], dims[2], keys}});

    for (int64_t number = 0; number < dims[0] * dims[1] * dims[2]; number++) {
        int64_t key_head = number / dims[2] / group;
        struct query query = {
            .call = call,
            .number = number,
            .q = query_row(&call->in[0], number),
            .bias = query_row(&bias, number),
            .k_offset = tensor_offset(&call->in[1], 2, key_head),
            .v_offset = tensor_offset(&call->in[2], 2, key_head),
            .visible = visible_keys(&call->attrs->attention, number % dims[2], dims[2], keys),
        };
        query.scored =
            call->attrs->attention.hidden_score != 0 ? (struct key_range){0, keys} : query.visible;

        struct row out = query_row(&call->out[0], number);
        struct row lse = query_row(&call->out[1], number);
        struct row mask = query_row(&call->out[2], number);

        double log_total = attend(&query, &out);
        if (lse.dtype != DT_NONE)
            row_store(&lse, 0, log_total);
        for (int64_t key = 0; mask.dtype != DT_NONE && key < keys; key++)
            row_store_int(&mask, key, is_kept(&query, key));
    }
}
