/* ops_norm.c: ONNX's ops that scale by something computed over a row, a channel or a group. */
#include "models/onnx/import.h"

#define DEFAULT_EPSILON 1e-5

static struct value *hardmax(struct graph *graph, struct value *x, int axis)
{
    struct value *best =
        build_top_k(graph, x, &dim_one, (struct top_k_attrs){.axis = axis, .picks_largest = true});
    return build_cast(graph, build_binary(graph, FN_EQUAL, positions_along(graph, x, axis), best),
                      x->dtype);
}

enum row_function {
    SOFTMAX,
    LOG_SOFTMAX,
    HARDMAX,
};

static void import_softmax(struct import *import)
{
    static struct value *(*const functions[])(struct graph *, struct value *, int) = {
        [SOFTMAX] = build_softmax, [LOG_SOFTMAX] = build_log_softmax, [HARDMAX] = hardmax};
    struct graph *graph = import->graph;
    struct value *x = import->in[0];

    /* Before opset 13, a row was everything from the axis on. */
    bool is_old = import->opset < 13;
    int axis = attribute_axis(import, "axis", is_old ? 1 : -1);
    struct value *rows = is_old ? join_axes(graph, x, axis, x->shape.rank) : x;
    import->out[0] = build_reshape(graph, functions[import->variant](graph, rows, axis), &x->shape);
}

/* Layers */

/* The mean of the squares, with epsilon, under the root. */
static struct value *root_mean_square(struct graph *graph, struct value *x, unsigned axes,
                                      double epsilon)
{
    struct value *mean = reduce_axes(graph, build_binary(graph, FN_MUL, x, x), REDUCE_MEAN, axes);
    return build_unary(graph, FN_SQRT, with_number(graph, FN_ADD, mean, epsilon));
}

static void give_statistics(struct import *import, unsigned axes, double epsilon)
{
    struct graph *graph = import->graph;
    struct value *x = build_cast(graph, import->in[0], DT_F32);
    struct value *mean = reduce_axes(graph, x, REDUCE_MEAN, axes);
    struct value *deviation =
        root_mean_square(graph, build_binary(graph, FN_SUB, x, mean), axes, epsilon);

    import->out[1] = mean;
    import->out[2] = build_binary(graph, FN_DIV, graph_scalar(graph, DT_F32, 1), deviation);
}

/* Whether a scale or bias differs along the axes before those of a row. */
static bool varies_by_row(struct graph *graph, const struct value *value, int row_rank)
{
    return value && value->shape.rank > row_rank &&
           dims_product(graph->dims, &value->shape, 0, value->shape.rank - row_rank) != &dim_one;
}

static struct value *spread_over_row(struct graph *graph, struct value *value,
                                     const struct dims *row)
{
    struct value *spread = value ? build_expand(graph, value, row) : NULL;
    return spread ? join_axes(graph, spread, 0, spread->shape.rank) : NULL;
}

static void import_layer_norm(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    int rank = x->shape.rank;
    int axis = attribute_axis(import, "axis", -1);
    double epsilon = attribute_float(import, "epsilon", DEFAULT_EPSILON);
    attribute_require(import, "stash_type", 1);

    struct dims row = {.rank = rank - axis};
    for (int i = 0; i < row.rank; i++)
        row.at[i] = x->shape.at[axis + i];

    /* The kernel takes one scale and bias for all rows. Others are applied after it. */
    struct value *scale = import->in[1];
    struct value *bias = import->in[2];
    bool is_apart = varies_by_row(graph, scale, row.rank) || varies_by_row(graph, bias, row.rank);
    struct value *y = build_layer_norm(
        graph, join_axes(graph, x, axis, rank),
        spread_over_row(graph, is_apart ? graph_scalar(graph, x->dtype, 1) : scale, &row),
        spread_over_row(graph, is_apart ? NULL : bias, &row), NULL, epsilon);

    y = build_reshape(graph, y, &x->shape);
    if (is_apart)
        y = add_optional(graph, build_binary(graph, FN_MUL, y, scale), bias);
    import->out[0] = build_reshape(graph, y, &x->shape);
    if (import->node->n_output > 1)
        give_statistics(import, axis_bits(axis, rank), epsilon);
}

struct value *rms_norm(struct graph *graph, struct value *x, struct value *scale, int axis,
                       double epsilon)
{
    x = widen(graph, x);
    x = build_binary(graph, FN_DIV, x,
                     root_mean_square(graph, x, axis_bits(axis, x->shape.rank), epsilon));
    return build_binary(graph, FN_MUL, build_cast(graph, x, scale->dtype), scale);
}

static void import_rms_norm(struct import *import)
{
    attribute_require(import, "stash_type", 1);
    import->out[0] =
        rms_norm(import->graph, import->in[0], import->in[1], attribute_axis(import, "axis", -1),
                 attribute_float(import, "epsilon", DEFAULT_EPSILON));
}

/* Channels */

/* x * scale + shift, with one of each for every position along axis 1. */
static struct value *scale_channels(struct graph *graph, struct value *x, struct value *scale,
                                    struct value *shift)
{
    int rank = x->shape.rank;
    if (!require_axis(graph, x, 1))
        return &graph->dummy;

    require_vector(graph, x, scale, x->shape.at[1], "it needs one scale for each channel");
    require_vector(graph, x, shift, x->shape.at[1], "it needs one bias for each channel");
    scale = align_at(graph, build_cast(graph, scale, x->dtype), 1, rank);
    shift = align_at(graph, build_cast(graph, shift, x->dtype), 1, rank);
    return build_binary(graph, FN_ADD, build_binary(graph, FN_MUL, x, scale), shift);
}

/* In training, the statistics are the request's own, and the running ones move toward them. */
static void measure_batch(struct import *import, struct value **mean, struct value **variance)
{
    struct graph *graph = import->graph;
    struct value *x = build_cast(graph, import->in[0], (*mean)->dtype);
    unsigned axes = axis_bits(0, x->shape.rank) & ~(1U << 1);
    struct value *center = reduce_axes(graph, x, REDUCE_MEAN, axes);
    x = build_binary(graph, FN_SUB, x, center);
    struct value *own[] = {
        center, reduce_axes(graph, build_binary(graph, FN_MUL, x, x), REDUCE_MEAN, axes)};

    double momentum = attribute_float(import, "momentum", 0.9F);
    for (int i = 0; i < 2; i++) {
        struct value **statistic = i == 0 ? mean : variance;
        struct value *kept = scale_by(graph, *statistic, momentum);
        *statistic = drop_axes(graph, own[i], axes);
        kept = build_binary(graph, FN_ADD, kept, scale_by(graph, *statistic, 1 - momentum));
        import->out[1 + i] = build_cast(graph, kept, import->in[3 + i]->dtype);
    }
}

/* With constant statistics, a product and a sum that a convolution can absorb. */
static void import_batch_norm(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    attribute_ignore(import, "momentum"); /* matters only in training */

    enum dtype dtype = x->dtype == DT_F64 ? DT_F64 : DT_F32;
    struct value *gain = build_cast(graph, import->in[1], dtype);
    struct value *bias = build_cast(graph, import->in[2], dtype);
    struct value *mean = build_cast(graph, import->in[3], dtype);
    struct value *variance = build_cast(graph, import->in[4], dtype);
    if (attribute_int(import, "training_mode", 0))
        measure_batch(import, &mean, &variance);
    else if (import->node->n_output > 1)
        graph_fail(graph, ST_UNSUPPORTED, "training mode before opset 14 is not supported");

    variance =
        with_number(graph, FN_ADD, variance, attribute_float(import, "epsilon", DEFAULT_EPSILON));
    struct value *scale = build_binary(graph, FN_DIV, gain, build_unary(graph, FN_SQRT, variance));
    struct value *shift =
        build_binary(graph, FN_SUB, bias, build_binary(graph, FN_MUL, mean, scale));

    /* Before opset 9, each position could have statistics of its own. */
    if (!attribute_int(import, "spatial", 1)) {
        x = flatten_at(graph, x, 1);
        scale = join_axes(graph, scale, 0, scale->shape.rank);
        shift = join_axes(graph, shift, 0, shift->shape.rank);
    }
    import->out[0] =
        build_reshape(graph, scale_channels(graph, x, scale, shift), &import->in[0]->shape);
}

/* Gives all that lies at one position of the first two axes a mean of 0 and a variance of 1. */
static struct value *standardize(struct import *import, struct value *x)
{
    struct graph *graph = import->graph;
    struct value *rows = join_axes(graph, x, 2, x->shape.rank);
    struct value *ones = build_expand(graph, graph_scalar(graph, x->dtype, 1),
                                      &(struct dims){1, {dims_from_end(&rows->shape, -1)}});
    double epsilon = attribute_float(import, "epsilon", DEFAULT_EPSILON);
    return build_reshape(graph, build_layer_norm(graph, rows, ones, NULL, NULL, epsilon),
                         &x->shape);
}

static void import_instance_norm(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *y = standardize(import, widen(graph, import->in[0]));
    import->out[0] = build_cast(graph, scale_channels(graph, y, import->in[1], import->in[2]),
                                import->in[0]->dtype);
}

static void import_group_norm(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    const struct dim *groups = dim_constant(import->dims, attribute_int(import, "num_groups", 0));
    attribute_require(import, "stash_type", 1);

    /* Before opset 21, the scale and the bias were per group. */
    struct value *y = standardize(import, split_axis(graph, widen(graph, x), 1, groups, NULL));
    y = import->opset < 21 ? y : build_reshape(graph, y, &x->shape);
    y = scale_channels(graph, y, import->in[1], import->in[2]);
    import->out[0] = build_cast(graph, build_reshape(graph, y, &x->shape), x->dtype);
}

static void import_mean_variance_norm(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = widen(graph, import->in[0]);
    struct integers list = import_integers(import, 1, "axes");
    if (!list.is_given)
        list = (struct integers){
            true, 3, {&dim_zero, dim_constant(import->dims, 2), dim_constant(import->dims, 3)}};
    unsigned axes =
        list.count > 0 ? import_axes(import, &list, x->shape.rank) : axis_bits(0, x->shape.rank);

    x = build_binary(graph, FN_SUB, x, reduce_axes(graph, x, REDUCE_MEAN, axes));
    struct value *deviation = with_number(graph, FN_ADD, root_mean_square(graph, x, axes, 0),
                                          attribute_float(import, "epsilon", 1e-9));
    import->out[0] =
        build_cast(graph, build_binary(graph, FN_DIV, x, deviation), import->in[0]->dtype);
}

const struct onnx_op onnx_norm_ops[] = {
    {"BatchNormalization", 5, 5, import_batch_norm, 0},
    {"GroupNormalization", 3, 3, import_group_norm, 0},
    {"Hardmax", 1, 1, import_softmax, HARDMAX},
    {"InstanceNormalization", 3, 3, import_instance_norm, 0},
    {"LayerNormalization", 2, 3, import_layer_norm, 0},
    {"LogSoftmax", 1, 1, import_softmax, LOG_SOFTMAX},
    {"MeanVarianceNormalization", 1, 1, import_mean_variance_norm, 0},
    {"RMSNormalization", 2, 2, import_rms_norm, 0},
    {"SimplifiedLayerNormalization", 2, 2, import_rms_norm, 0},
    {"Softmax", 1, 1, import_softmax, SOFTMAX},
    {0},
};
