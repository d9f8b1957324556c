/* ops_arrange.c: ONNX's ops that pad, repeat and shuffle, or fill by position. */
#include "models/onnx/axes.h"

static struct value *pad_fill(struct import *import)
{
    double number = attribute_float(import, "value", 0);
    return import->in[2] ? import->in[2]
                         : graph_scalar(import->graph, import->in[0]->dtype, number);
}

/* Cuts off what negative amounts ask for, since the other modes pad with what is left. */
static struct value *crop_axis(struct graph *graph, struct value *x, int axis,
                               const struct dim **before, const struct dim *after)
{
    struct dim_table *dims = graph->dims;
    const struct dim *cut = dim_min(dims, *before, &dim_zero);
    const struct dim *count =
        dim_add(dims, dim_add(dims, x->shape.at[axis], cut), dim_min(dims, after, &dim_zero));
    graph_require(graph, dim_less_equal(dims, &dim_zero, count), x, NULL,
                  "more is cut off than there is");

    *before = dim_max(dims, *before, &dim_zero);
    return build_slice(graph, x, axis, dim_sub(dims, &dim_zero, cut), count, 1);
}

static void import_pad(struct import *import)
{
    static const char *const modes[] = {[PAD_CONSTANT] = "constant",
                                        [PAD_EDGE] = "edge",
                                        [PAD_REFLECT] = "reflect",
                                        [PAD_WRAP] = "wrap",
                                        NULL};
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    struct value *x = import->in[0];
    enum pad_mode mode = (enum pad_mode)attribute_choice(import, "mode", modes);

    struct integers pads = import_integers(import, 1, "pads");
    struct integers axes =
        chosen_axes(import, import_integers(import, 3, "axes"), x->shape.rank, x->shape.rank);
    if (pads.count != 2 * axes.count)
        graph_fail(graph, ST_INVALID, "it has %d amounts for %d axes", pads.count, axes.count);

    struct dims shape = x->shape;
    struct dims before = dims_filled(shape.rank, &dim_zero);
    for (int axis = 0; axis < shape.rank && graph_is_ok(graph); axis++) {
        const struct dim *after =
            number_for_axis(dims, &axes, axis, pads.at + axes.count, &dim_zero);
        before.at[axis] = number_for_axis(dims, &axes, axis, pads.at, &dim_zero);
        shape.at[axis] = dim_add(dims, dim_add(dims, shape.at[axis], before.at[axis]), after);
        if (mode != PAD_CONSTANT)
            x = crop_axis(graph, x, axis, &before.at[axis], after);
    }
    import->out[0] = build_pad(graph, x, mode, pad_fill(import), &before, &shape);
}

static void import_center_crop_pad(struct import *import)
{
    struct dim_table *dims = import->dims;
    struct value *x = import->in[0];
    struct integers sizes = import_integers(import, 1, "sizes");
    struct integers axes = import_axis_list(import, 2, x->shape.rank);
    if (sizes.count != axes.count)
        graph_fail(import->graph, ST_INVALID, "it has %d sizes for %d axes", sizes.count,
                   axes.count);

    struct dims shape = x->shape;
    struct dims before = dims_filled(shape.rank, &dim_zero);
    for (int i = 0; i < axes.count && graph_is_ok(import->graph); i++) {
        /* Half of the growth, rounded toward zero. */
        int axis = (int)axes.at[i]->low;
        const struct dim *growth = dim_sub(dims, sizes.at[i], shape.at[axis]);
        growth = dim_add(dims, growth, dim_less(dims, growth, &dim_zero));
        before.at[axis] = dim_div(dims, growth, dim_constant(dims, 2));
        shape.at[axis] = sizes.at[i];
    }
    import->out[0] = build_pad(import->graph, x, PAD_CONSTANT,
                               graph_scalar(import->graph, x->dtype, 0), &before, &shape);
}

static void import_tile(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    struct dims repeats = import_dims(import, 1, "repeats");
    if (repeats.rank != x->shape.rank)
        graph_fail(graph, ST_INVALID, "it has %d repeats for rank %d", repeats.rank, x->shape.rank);

    for (int axis = 0; axis < repeats.rank; axis++)
        x = repeat_axis(graph, x, axis, repeats.at[axis], REPEAT_WHOLE);
    import->out[0] = x;
}

/* Whether a block's offsets count slower than the channels, as they do unless it is "CRD". */
static bool has_blocks_first(struct import *import)
{
    static const char *const modes[] = {"DCR", "CRD", NULL};
    return attribute_choice(import, "mode", modes) == 0;
}

static const struct dim *block_size(struct import *import)
{
    int64_t size = attribute_int(import, "blocksize", 0);
    if (size < 1 || import->in[0]->shape.rank != 4)
        graph_fail(import->graph, ST_INVALID, "it needs rank 4 and a 'blocksize' of at least 1");
    return dim_constant(import->dims, size);
}

static void import_depth_to_space(struct import *import)
{
    static const int orders[][MAX_RANK] = {{0, 1, 4, 2, 5, 3}, {0, 3, 4, 1, 5, 2}};
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    const struct dim *size = block_size(import);

    bool blocks_first = has_blocks_first(import);
    for (int i = 0; i < 2; i++)
        x = blocks_first ? split_axis(graph, x, 1 + i, size, NULL)
                         : split_axis(graph, x, 1, NULL, size);
    x = build_transpose(graph, x, orders[blocks_first]);
    import->out[0] = join_axes(graph, join_axes(graph, x, 4, 6), 2, 4);
}

static void import_space_to_depth(struct import *import)
{
    static const int orders[][MAX_RANK] = {{0, 1, 3, 5, 2, 4}, {0, 3, 5, 1, 2, 4}};
    struct graph *graph = import->graph;
    const struct dim *size = block_size(import);

    struct value *x =
        split_axis(graph, split_axis(graph, import->in[0], 3, NULL, size), 2, NULL, size);
    import->out[0] =
        join_axes(graph, build_transpose(graph, x, orders[has_blocks_first(import)]), 1, 4);
}

/* For each element of x's last two axes, its column less its row. */
static struct value *diagonals(struct graph *graph, const struct value *x)
{
    if (!require_axis(graph, x, 1))
        return &graph->dummy;

    int last = x->shape.rank - 1;
    return build_binary(graph, FN_SUB, positions_along(graph, x, last),
                        positions_along(graph, x, last - 1));
}

static void import_trilu(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    struct value *k = import->in[1] ? build_reshape(graph, import->in[1], &(struct dims){0})
                                    : graph_scalar(graph, DT_I64, 0);

    struct value *is_kept = attribute_int(import, "upper", 1)
                                ? build_binary(graph, FN_LESS_EQUAL, k, diagonals(graph, x))
                                : build_binary(graph, FN_LESS_EQUAL, diagonals(graph, x), k);
    import->out[0] = build_where(graph, is_kept, x, graph_scalar(graph, x->dtype, 0));
}

static void import_eye_like(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    graph_require(graph, dim_constant(import->dims, x->shape.rank == 2), x, NULL,
                  "it must have rank 2");

    struct value *k = graph_size(graph, dim_constant(import->dims, attribute_int(import, "k", 0)));
    import->out[0] = build_cast(graph, build_binary(graph, FN_EQUAL, diagonals(graph, x), k),
                                attribute_dtype(import, "dtype", x->dtype));
}

static void import_one_hot(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *values = import->in[2];
    require_vector(graph, import->in[0], values, dim_constant(import->dims, 2),
                   "the values must be one for off and one for on");
    int axis =
        import_axis(import, attribute_int(import, "axis", -1), import->in[0]->shape.rank + 1);

    import->in[1] = build_cast(graph, import->in[1], DT_I64);
    const struct dim *depth = import_integer(import, 1, "depth");
    graph_require(graph, dim_less(import->dims, &dim_zero, depth), import->in[1], NULL,
                  "the depth must be at least 1");

    struct value *indices = insert_axis(graph, build_cast(graph, import->in[0], DT_I64), axis);
    if (import->opset >= 11)
        indices =
            build_where(graph, with_number(graph, FN_LESS, indices, 0),
                        build_binary(graph, FN_ADD, indices, graph_size(graph, depth)), indices);

    struct value *classes =
        align_at(graph, count_up(graph, DT_I64, depth), axis, indices->shape.rank);
    import->out[0] = build_where(graph, build_binary(graph, FN_EQUAL, indices, classes),
                                 take_at(graph, values, 0, 1), take_at(graph, values, 0, 0));
}

const struct onnx_op onnx_arrange_ops[] = {
    {"CenterCropPad", 2, 2, import_center_crop_pad, 0},
    {"DepthToSpace", 1, 1, import_depth_to_space, 0},
    {"EyeLike", 1, 1, import_eye_like, 0},
    {"OneHot", 3, 3, import_one_hot, 0},
    {"Pad", 1, 4, import_pad, 0},
    {"SpaceToDepth", 1, 1, import_space_to_depth, 0},
    {"Tile", 2, 2, import_tile, 0},
    {"Trilu", 1, 2, import_trilu, 0},
    {0},
};
