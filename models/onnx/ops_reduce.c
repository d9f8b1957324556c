/* ops_reduce.c: ONNX's reductions, running sums, and searches for extremes. */
#include <float.h>

#include "models/onnx/axes.h"
#include "models/onnx/sizes.h"

/* Each of these reduces the axes and keeps them, with size 1. */
typedef struct value *reducer(struct graph *graph, struct value *x, unsigned axes);

static struct value *sum_of_squares(struct graph *graph, struct value *x, unsigned axes)
{
    x = widen(graph, x);
    return reduce_axes(graph, build_binary(graph, FN_MUL, x, x), REDUCE_SUM, axes);
}

static struct value *as_float(struct graph *graph, struct value *x)
{
    return dtype_is_float(x->dtype) ? widen(graph, x) : build_cast(graph, x, DT_F64);
}

static struct value *l1_norm(struct graph *graph, struct value *x, unsigned axes)
{
    return reduce_axes(graph, build_unary(graph, FN_ABS, x), REDUCE_SUM, axes);
}

static struct value *l2_norm(struct graph *graph, struct value *x, unsigned axes)
{
    return build_unary(graph, FN_SQRT, sum_of_squares(graph, as_float(graph, x), axes));
}

static struct value *log_sum(struct graph *graph, struct value *x, unsigned axes)
{
    return build_unary(graph, FN_LOG, reduce_axes(graph, as_float(graph, x), REDUCE_SUM, axes));
}

static struct value *log_sum_exp(struct graph *graph, struct value *x, unsigned axes)
{
    /* The shift is finite, since an infinity less itself is NaN. */
    x = as_float(graph, x);
    double most = x->dtype == DT_F64 ? DBL_MAX : FLT_MAX;
    struct value *shift = clamp(graph, reduce_axes(graph, x, REDUCE_MAX, axes), -most, most);

    x = build_unary(graph, FN_EXP, build_binary(graph, FN_SUB, x, shift));
    return build_binary(graph, FN_ADD, log_sum(graph, x, axes), shift);
}

/* What a reduction works on. */
struct reduced {
    struct value *x;
    unsigned axes;
    struct integers list;
};

/* Where a request names the axes, each becomes two: one that is kept, and one that is reduced. The
 * size goes to one of them, and the other has size 1. */
static struct reduced read_operands(struct import *import)
{
    struct dim_table *dims = import->dims;
    struct value *x = import->in[0];
    int rank = x->shape.rank;
    struct integers list = import_integers(import, 1, "axes");
    list.is_given = attribute_int(import, "noop_with_empty_axes", 0) || list.count > 0;
    list = chosen_axes(import, list, rank, rank);
    if (axes_are_fixed(&list) || 2 * rank > MAX_RANK)
        return (struct reduced){x, import_axes(import, &list, rank), list};

    struct dims pairs = {0};
    unsigned axes = 0;
    for (int i = 0; i < rank; i++) {
        const struct dim *is_reduced = is_listed(dims, &list, i);
        pairs.at[pairs.rank++] = dim_select(dims, is_reduced, &dim_one, x->shape.at[i]);
        axes |= 1U << pairs.rank;
        pairs.at[pairs.rank++] = dim_select(dims, is_reduced, x->shape.at[i], &dim_one);
    }
    return (struct reduced){build_reshape(import->graph, x, &pairs), axes, list};
}

static void finish(struct import *import, struct value *y, enum dtype dtype,
                   const struct reduced *reduced)
{
    struct graph *graph = import->graph;
    y = build_cast(graph, y, dtype);
    if (reduced->x->shape.rank > import->in[0]->shape.rank)
        y = drop_axes(graph, y, reduced->axes);
    import->out[0] =
        attribute_int(import, "keepdims", 1) ? y : drop_listed(graph, y, &reduced->list);
}

static void import_reduce(struct import *import)
{
    struct graph *graph = import->graph;
    enum reduction kind = (enum reduction)import->variant;
    struct reduced reduced = read_operands(import);
    struct value *x = reduced.x;
    unsigned axes = reduced.axes;

    struct value *y;
    if (kind == REDUCE_PRODUCT && x->kind == VALUE_SIZES && x->shape.rank == 1 && axes == 1)
        y = multiply_sizes(graph, x);
    else if (x->dtype == DT_BOOL && (kind == REDUCE_MIN || kind == REDUCE_MAX))
        y = reduce_axes(graph, build_cast(graph, x, DT_U8), kind, axes);
    else
        y = reduce_axes(graph, x, kind, axes);
    finish(import, y, x->dtype, &reduced);
}

enum formula {
    L1_NORM,
    L2_NORM,
    LOG_SUM,
    LOG_SUM_EXP,
    SUM_OF_SQUARES,
};

static void import_formula(struct import *import)
{
    static reducer *const formulas[] = {
        [L1_NORM] = l1_norm,
        [L2_NORM] = l2_norm,
        [LOG_SUM] = log_sum,
        [LOG_SUM_EXP] = log_sum_exp,
        [SUM_OF_SQUARES] = sum_of_squares,
    };
    struct reduced reduced = read_operands(import);
    struct value *y = formulas[import->variant](import->graph, reduced.x, reduced.axes);
    finish(import, y, reduced.x->dtype, &reduced);
}

static void import_lp_normalization(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = widen(graph, import->in[0]);
    int axis = attribute_axis(import, "axis", -1);
    int64_t p = attribute_int(import, "p", 2);
    if (p != 1 && p != 2)
        graph_fail(graph, ST_INVALID, "attribute 'p' must be 1 or 2");

    struct value *norm = (p == 1 ? l1_norm : l2_norm)(graph, x, 1U << axis);
    norm = build_where(graph, with_number(graph, FN_EQUAL, norm, 0),
                       graph_scalar(graph, x->dtype, 1), norm);
    import->out[0] = build_cast(graph, build_binary(graph, FN_DIV, x, norm), import->in[0]->dtype);
}

static void import_cumulative(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    const struct dim *axis = chosen_axis(import, import_integer(import, 1, "axis"), x->shape.rank);
    struct cumsum_attrs attrs = {
        .axis = dim_is_constant(axis) ? (int)axis->low : 1,
        .exclusive = attribute_int(import, "exclusive", 0),
        .reverse = attribute_int(import, "reverse", 0),
        .multiplies = import->variant == REDUCE_PRODUCT,
    };
    struct value *rows = dim_is_constant(axis) ? x : around_axis(graph, x, axis, x->shape.rank);
    import->out[0] = build_reshape(graph, build_cumsum(graph, rows, attrs), &x->shape);
}

static void import_arg_extreme(struct import *import)
{
    struct top_k_attrs attrs = {
        .axis = attribute_axis(import, "axis", 0),
        .picks_largest = import->variant == REDUCE_MAX,
        .prefers_last = attribute_int(import, "select_last_index", 0),
    };
    struct value *y = build_top_k(import->graph, import->in[0], &dim_one, attrs);
    import->out[0] =
        attribute_int(import, "keepdims", 1) ? y : drop_axes(import->graph, y, 1U << attrs.axis);
}

static void import_top_k(struct import *import)
{
    struct graph *graph = import->graph;
    struct top_k_attrs attrs = {
        .axis = attribute_axis(import, "axis", -1),
        .picks_largest = attribute_int(import, "largest", 1),
    };
    attribute_ignore(import, "sorted"); /* without it, any order will do */

    const struct dim *count = import->in[1]
                                  ? import_integer(import, 1, "count")
                                  : dim_constant(import->dims, attribute_int(import, "k", -1));
    import->out[1] = build_top_k(graph, import->in[0], count, attrs);
    import->out[0] =
        build_gather(graph, &op_gather_elements, import->in[0], import->out[1], attrs.axis);
}

const struct onnx_op onnx_reduce_ops[] = {
    {"ArgMax", 1, 1, import_arg_extreme, REDUCE_MAX},
    {"ArgMin", 1, 1, import_arg_extreme, REDUCE_MIN},
    {"CumProd", 2, 2, import_cumulative, REDUCE_PRODUCT},
    {"CumSum", 2, 2, import_cumulative, REDUCE_SUM},
    {"LpNormalization", 1, 1, import_lp_normalization, 0},
    {"ReduceL1", 1, 2, import_formula, L1_NORM},
    {"ReduceL2", 1, 2, import_formula, L2_NORM},
    {"ReduceLogSum", 1, 2, import_formula, LOG_SUM},
    {"ReduceLogSumExp", 1, 2, import_formula, LOG_SUM_EXP},
    {"ReduceMax", 1, 2, import_reduce, REDUCE_MAX},
    {"ReduceMean", 1, 2, import_reduce, REDUCE_MEAN},
    {"ReduceMin", 1, 2, import_reduce, REDUCE_MIN},
    {"ReduceProd", 1, 2, import_reduce, REDUCE_PRODUCT},
    {"ReduceSum", 1, 2, import_reduce, REDUCE_SUM},
    {"ReduceSumSquare", 1, 2, import_formula, SUM_OF_SQUARES},
    {"TopK", 1, 2, import_top_k, 0},
    {0},
};
