/* normalize.c: the softmaxes and layer_norm. Each last reads an element as it writes it. */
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

static double with_residual(const struct walk *walk, int64_t i)
{
    return row_load(&walk->row[1], i) + row_load_or_zero(&walk->row[2], i);
}

static void layer_norm_row(const struct call *call, const struct walk *walk)
{
    double sum = 0;
    for (int64_t i = 0; i < walk->length; i++)
        sum += with_residual(walk, i);
    double mean = sum / (double)walk->length;

    double squares = 0;
    for (int64_t i = 0; i < walk->length; i++)
        squares += pow(with_residual(walk, i) - mean, 2);
    double deviation = sqrt(squares / (double)walk->length + call->attrs->norm.epsilon);

    struct row scale = row_at(&call->in[1], 0);
    struct row bias = row_at(&call->in[2], 0);
    for (int64_t i = 0; i < walk->length; i++) {
        double normal = (with_residual(walk, i) - mean) / deviation;
        row_store(&walk->row[0], i, normal * row_load(&scale, i) + row_load_or_zero(&bias, i));
    }
}

void reference_layer_norm(const struct call *call)
{
    struct tensor views[] = {call->out[0], call->in[0], call->in[3]};

    struct walk walk;
    for (walk_along(&walk, views, 3, views[0].shape.rank - 1); walk.left > 0; walk_next(&walk))
        layer_norm_row(call, &walk);
}
