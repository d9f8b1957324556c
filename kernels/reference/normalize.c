/* normalize.c: the softmaxes, layer_norm and embedding. Each last reads an element as it writes it.
 */
#include <math.h>

#include "kernels/reference/reference.h"

static void softmax_row(const struct row *y, const struct row *x, int64_t length)
{
    double largest = -INFINITY;
    for (int64_t i = 0; i < length; i++)
        largest = fmax(largest, row_load(x, i));

    double sum = 0;
    for (int64_t i = 0; i < length; i++)
        sum += exp(row_load(x, i) - largest);

    for (int64_t i = 0; i < length; i++)
        row_store(y, i, exp(row_load(x, i) - largest) / sum);
}

void reference_softmax(const struct call *call)
{
    struct tensor views[] = {call->out[0], call->in[0]};

    struct walk walk;
    for (walk_along(&walk, views, 2, call->attrs->axis); walk.left > 0; walk_next(&walk))
        softmax_row(&walk.row[0], &walk.row[1], walk.length);
}

static void log_softmax_row(const struct row *y, const struct row *x, int64_t length)
{
    int64_t top = 0;
    for (int64_t i = 0; i < length; i++)
        top = row_load(x, i) > row_load(x, top) ? i : top;
    double largest = row_load(x, top);

    /* The largest term is 1, and would swallow the others. */
    double rest = 0;
    for (int64_t i = 0; i < length; i++)
        rest += (i == top ? expm1 : exp)(row_load(x, i) - largest);

    double log_sum = log1p(rest);
    for (int64_t i = 0; i < length; i++)
        row_store(y, i, row_load(x, i) - largest - log_sum);
}

void reference_log_softmax(const struct call *call)
{
    struct tensor views[] = {call->out[0], call->in[0]};

    struct walk walk;
    for (walk_along(&walk, views, 2, call->attrs->axis); walk.left > 0; walk_next(&walk))
        log_softmax_row(&walk.row[0], &walk.row[1], walk.length);
}

/* Two rows, of which either may be absent. */
struct row_sum {
    struct row terms[2];
    int64_t length;
};

static double sum_at(const struct row_sum *sum, int64_t i)
{
    return row_load_or_zero(&sum->terms[0], i) + row_load_or_zero(&sum->terms[1], i);
}

static void layer_norm_row(const struct row *y, struct row_sum x, struct row scale, struct row bias,
                           double epsilon)
{
    double total = 0;
    for (int64_t i = 0; i < x.length; i++)
        total += sum_at(&x, i);
    double mean = total / (double)x.length;

    double squares = 0;
    for (int64_t i = 0; i < x.length; i++)
        squares += pow(sum_at(&x, i) - mean, 2);
    double deviation = sqrt(squares / (double)x.length + epsilon);

    for (int64_t i = 0; i < x.length; i++) {
        double normal = (sum_at(&x, i) - mean) / deviation;
        row_store(y, i, normal * row_load(&scale, i) + row_load_or_zero(&bias, i));
    }
}

void reference_layer_norm(const struct call *call)
{
    struct tensor views[] = {call->out[0], call->in[0], call->in[3]};

    struct walk walk;
    for (walk_along(&walk, views, 3, views[0].shape.rank - 1); walk.left > 0; walk_next(&walk))
        layer_norm_row(&walk.row[0], (struct row_sum){{walk.row[1], walk.row[2]}, walk.length},
                       row_at(&call->in[1], 0), row_at(&call->in[2], 0), call->attrs->norm.epsilon);
}

void embedding_walk_start(struct embedding_walk *at, const struct call *call)
{
    const struct tensor *y = &call->out[0], *affine = call_input(call, 3);
    int last = y->shape.rank - 1;

    /* An index stands for a whole row. */
    struct tensor views[] = {*y, call->in[1], tensor_broadcast(call_input(call, 2), &y->shape)};
    views[1].shape = y->shape;
    views[1].strides[last] = 0;
    walk_along(&at->walk, views, 3, last);

    at->scale = row_at(affine, 0);
    at->bias = affine->shape.dims[0] == 2 ? row_at(affine, affine->strides[0]) : (struct row){0};
}

struct row embedding_pick(const struct embedding_walk *at, const struct call *call)
{
    const struct tensor *table = &call->in[0];
    int64_t index = row_load_int(&at->walk.row[1], 0);
    if (!resolve_index(call, &index, table->shape.dims[0]))
        return (struct row){0};
    return row_at(table, index * table->strides[0]);
}

void reference_embedding(const struct call *call)
{
    struct embedding_walk at;
    for (embedding_walk_start(&at, call); at.walk.left > 0; walk_next(&at.walk)) {
        const struct row *y = &at.walk.row[0];
        struct row_sum x = {{embedding_pick(&at, call), at.walk.row[2]}, at.walk.length};
        if (tensor_is_present(&call->in[3]))
            layer_norm_row(y, x, at.scale, at.bias, call->attrs->norm.epsilon);
        else
            for (int64_t i = 0; i < x.length; i++)
                row_store(y, i, sum_at(&x, i));
    }
}
