#include "models/onnx/ml/scores.h"

#include <inttypes.h>
#include <math.h>

/* Features */

struct value *import_features(struct import *import, enum dtype dtype)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    int rank = x->shape.rank;
    graph_require(graph, dim_constant(import->dims, rank == 1 || rank == 2), x, NULL,
                  "it must be one row of features, or a matrix of them");
    return build_cast(graph, flatten_at(graph, x, rank == 2), dtype);
}

void require_features(struct import *import, const struct value *x, int64_t count)
{
    struct dim_table *dims = import->dims;
    struct value row = {.name = "a row of its weights", .shape = {1, {dim_constant(dims, count)}}};
    graph_require(import->graph, dim_equal(dims, dims_from_end(&x->shape, -1), row.shape.at[0]),
                  import->in[0], &row, "they must have as many features");
}

struct value *import_columns(struct import *import, struct list list, int64_t count)
{
    struct graph *graph = import->graph;
    if (require_given(import, list) && (count < 1 || list.count % count != 0))
        graph_fail(graph, ST_INVALID,
                   "attribute '%s' has %" PRId64 " entries, which are not %" PRId64 " equal rows",
                   list.name, list.count, count);
    if (!graph_is_ok(graph))
        return &graph->dummy;

    struct shape shape = {2, {count, list.count / count}};
    return move_axis(graph, copy_numbers(graph, list.dtype, list.data, shape), 0, 1);
}

struct value *weigh_features(struct import *import, struct value *x, struct list weights,
                             int64_t count)
{
    struct value *columns = import_columns(import, weights, count);
    require_features(import, x, dims_from_end(&columns->shape, -2)->low);
    return multiply_as_numpy(import->graph, x, build_cast(import->graph, columns, x->dtype));
}

/* Transforms */

enum transform attribute_transform(struct import *import)
{
    static const char *const names[] = {"NONE",         "SOFTMAX", "LOGISTIC",
                                        "SOFTMAX_ZERO", "PROBIT",  NULL};
    return (enum transform)attribute_choice(import, "post_transform", names);
}

/* A softmax in which a score of about 0 stands for a class that got no vote. */
static struct value *softmax_of_voted(struct graph *graph, struct value *x)
{
    struct value *highest = reduce_axes(graph, x, REDUCE_MAX, 1U << 1);
    struct value *powers = build_unary(graph, FN_EXP, build_binary(graph, FN_SUB, x, highest));
    struct value *is_zero = with_number(graph, FN_LESS_EQUAL, build_unary(graph, FN_ABS, x), 1e-7);
    powers = build_where(graph, is_zero, graph_scalar(graph, x->dtype, 0), powers);
    return build_binary(graph, FN_DIV, powers, reduce_axes(graph, powers, REDUCE_SUM, 1U << 1));
}

/* sqrt(2) * erfinv(2p - 1), by Winitzki's approximation, as in ONNX's own implementation. */
static struct value *probit(struct graph *graph, struct value *p)
{
    const double a = 0.147;
    struct value *x = with_number(graph, FN_SUB, scale_by(graph, p, 2), 1);
    struct value *square = build_binary(graph, FN_MUL, x, x);
    struct value *w =
        scale_by(graph, build_unary(graph, FN_LOG1P, scale_by(graph, square, -1)), -1);

    /* erfinv(x)^2 = sqrt(t^2 + w / a) - t */
    struct value *t = with_number(graph, FN_ADD, scale_by(graph, w, -0.5), 2 / (M_PI * a));
    struct value *sum =
        build_binary(graph, FN_ADD, build_binary(graph, FN_MUL, t, t), scale_by(graph, w, 1 / a));
    struct value *excess = build_binary(graph, FN_SUB, build_unary(graph, FN_SQRT, sum), t);
    return build_binary(graph, FN_MUL, build_unary(graph, FN_SIGN, x),
                        build_unary(graph, FN_SQRT, scale_by(graph, excess, 2)));
}

struct value *transform_scores(struct graph *graph, struct value *scores, enum transform transform)
{
    if (transform == TRANSFORM_PROBIT)
        return probit(graph, scores);
    if (transform == TRANSFORM_NONE || dims_from_end(&scores->shape, -1) == &dim_one)
        return scores;
    if (transform == TRANSFORM_LOGISTIC)
        return build_unary(graph, FN_SIGMOID, scores);
    return transform == TRANSFORM_SOFTMAX ? build_softmax(graph, scores, 1)
                                          : softmax_of_voted(graph, scores);
}

struct value *score_two_classes(struct graph *graph, struct value *score, enum transform transform,
                                bool is_probability)
{
    static const float signs[] = {-1, 1}, offsets[] = {1, 0};
    struct shape pair = {1, {2}};
    struct value *both =
        build_binary(graph, FN_MUL, score,
                     build_cast(graph, copy_numbers(graph, DT_F32, signs, pair), score->dtype));
    if (transform == TRANSFORM_LOGISTIC)
        return transform_scores(graph, both, transform);

    if (is_probability || transform == TRANSFORM_PROBIT)
        both = build_binary(
            graph, FN_ADD, both,
            build_cast(graph, copy_numbers(graph, DT_F32, offsets, pair), score->dtype));
    return transform == TRANSFORM_PROBIT ? probit(graph, both) : both;
}

/* Labels */

struct list attribute_labels(struct import *import, const char *integers)
{
    struct list labels = either_list(import, attribute_ints(import, integers),
                                     attribute_strings(import, "classlabels_strings"));
    require_given(import, labels);
    return labels;
}

struct value *pick_labels(struct graph *graph, struct value *scores, struct list labels)
{
    struct value *best = build_top_k(graph, scores, &dim_one,
                                     (struct top_k_attrs){.axis = 1, .picks_largest = true});
    return build_gather(graph, &op_gather, list_constant(graph, labels), take_at(graph, best, 1, 0),
                        0);
}

struct value *pick_of_two(struct graph *graph, struct value *scores, double threshold,
                          struct list labels)
{
    struct value *both = list_constant(graph, labels);
    struct value *last = take_at(graph, scores, 1, dims_from_end(&scores->shape, -1)->low - 1);
    struct value *is_second =
        build_binary(graph, FN_LESS, graph_scalar(graph, last->dtype, threshold), last);
    return build_where(graph, is_second, take_at(graph, both, 0, 1), take_at(graph, both, 0, 0));
}

void set_prediction(struct import *import, struct value *labels, struct value *scores)
{
    import->out[0] = labels;
    import->out[1] = build_cast(import->graph, scores, DT_F32);
}
