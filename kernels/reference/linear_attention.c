/* linear_attention.c: no column of a state depends on another, so each runs through all tokens. */
#include "kernels/linear_attention.h"

#include "kernels/reference/reference.h"

/* The last axis of a view whose first are [B,T,H]. */
static struct row row_of_token(const struct tensor *view, int64_t b, int64_t t, int64_t h)
{
    return row_at(view, b * view->strides[0] + t * view->strides[1] + h * view->strides[2]);
}

static struct row column_of_state(const struct tensor *view, int64_t b, int64_t h, int64_t e)
{
    const int64_t *strides = view->strides;
    return (struct row){view->data, view->dtype, b * strides[0] + h * strides[1] + e * strides[3],
                        strides[2]};
}

static double dot(const struct row *x, const double *column, int64_t depth)
{
    double sum = 0;
    for (int64_t i = 0; i < depth; i++)
        sum += row_load(x, i) * column[i];
    return sum;
}

static void run_column(const struct call *call, int64_t b, int64_t h, int64_t e)
{
    const struct tensor *in = call->in, *y = &call->out[0];
    int64_t depth = in[3].shape.dims[2];
    double column[ATTENTION_MAX_HEAD_SIZE];
    struct row state = column_of_state(&in[3], b, h, e);
    for (int64_t i = 0; i < depth; i++)
        column[i] = row_load(&state, i);

    for (int64_t t = 0; t < y->shape.dims[1]; t++) {
        struct row k = row_of_token(&in[1], b, t, h), v = row_of_token(&in[2], b, t, h);
        struct row decay = row_of_token(&in[4], b, t, h), rate = row_of_token(&in[5], b, t, h);
        for (int64_t i = 0; i < depth && decay.dtype != DT_NONE; i++)
            column[i] *= row_load(&decay, i);

        double u = row_load(&v, e);
        if (rate.dtype != DT_NONE)
            u = row_load(&rate, 0) * (u - dot(&k, column, depth));
        for (int64_t i = 0; i < depth; i++)
            column[i] += row_load(&k, i) * u;

        struct row q = row_of_token(&in[0], b, t, h), result = row_of_token(y, b, t, h);
        for (int64_t g = 0; g < y->shape.dims[3]; g++) {
            row_store(&result, e, dot(&q, column, depth));
            q.offset += in[0].strides[3];
            result.offset += y->strides[3];
        }
    }

    state = column_of_state(&call->out[1], b, h, e);
    for (int64_t i = 0; i < depth; i++)
        row_store(&state, i, column[i]);
}

void linear_attention_columns(const struct call *call, int64_t begin, int64_t end)
{
    const int64_t *dims = call->out[1].shape.dims;
    for (int64_t column = begin; column < end; column++)
        run_column(call, column / dims[3] / dims[1], column / dims[3] % dims[1], column % dims[3]);
}

void reference_linear_attention(const struct call *call)
{
    const int64_t *dims = call->out[1].shape.dims;
    linear_attention_columns(call, 0, dims[0] * dims[1] * dims[3]);
}
