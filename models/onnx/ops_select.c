/* ops_select.c: ONNX's ops that pick elements by their values, and so give late sizes. */
#include "graph/ops/select.h"
#include "models/onnx/import.h"

static struct value *flat(struct graph *graph, struct value *x)
{
    return join_axes(graph, x, 0, x->shape.rank);
}

static struct value *pick(struct graph *graph, struct value *x, struct value *positions, int axis)
{
    return build_gather(graph, &op_gather, x, positions, axis);
}

/* [n]: where a vector is not 0. */
static struct value *true_positions(struct graph *graph, struct value *x)
{
    return take_at(graph, build_nonzero(graph, x), 0, 0);
}

/* Where ONNX would have no row for a scalar, ONNX Runtime has one. */
static void import_nonzero(struct import *import)
{
    struct value *x = import->in[0];
    import->out[0] = build_nonzero(import->graph, x->shape.rank > 0 ? x : flat(import->graph, x));
}

/* For an op that works on the flattened input unless it has an axis. */
static int optional_axis(struct import *import, struct value **x)
{
    if (attribute_find(import, "axis", ONNX__ATTRIBUTE__TYPE__INT))
        return attribute_axis(import, "axis", 0);
    *x = flat(import->graph, *x);
    return 0;
}

static void import_compress(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    int axis = optional_axis(import, &x);
    struct value *condition = flat(graph, import->in[1]);
    if (!graph_is_ok(graph))
        return;

    const struct dim *count = dim_min(import->dims, condition->shape.at[0], x->shape.at[axis]);
    condition = build_slice(graph, condition, 0, &dim_zero, count, 1);
    import->out[0] = pick(graph, x, true_positions(graph, condition), axis);
}

/* Unique */

/* A vector moved by one place, toward its end or its start, with `fill` in the place that opens. */
static struct value *shift(struct graph *graph, struct value *x, int64_t by, struct value *fill)
{
    struct dims before = {1, {dim_constant(graph->dims, by)}};
    return build_pad(graph, x, PAD_CONSTANT, fill, &before, &x->shape);
}

/* [N], INT64: 1 for each row that, in this order, differs from the one before it. */
static struct value *mark_new_rows(struct graph *graph, struct value *rows, struct value *order)
{
    struct value *zero = graph_scalar(graph, DT_I64, 0);
    struct value *is_equal = build_binary(graph, FN_EQUAL, pick(graph, rows, order, 0),
                                          pick(graph, rows, shift(graph, order, 1, zero), 0));
    struct value *differences =
        reduce_axes(graph, build_cast(graph, build_unary(graph, FN_NOT, is_equal), DT_I64),
                    REDUCE_SUM, 1U << 1);

    struct value *is_first = with_number(graph, FN_EQUAL, positions_along(graph, order, 0), 0);
    struct value *is_new = build_cast(graph, flat(graph, differences), DT_BOOL);
    return build_cast(graph, build_binary(graph, FN_OR, is_new, is_first), DT_I64);
}

/* The vector y with y[order[i]] = x[i]. */
static struct value *unsort(struct graph *graph, struct value *x, struct value *order)
{
    return build_scatter(graph, &op_scatter_elements, x, order, x,
                         (struct scatter_attrs){0, FN_COPY});
}

static void import_unique(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    int axis = optional_axis(import, &x);
    bool is_sorted = attribute_int(import, "sorted", 1);
    struct value *rows = flatten_at(graph, move_axis(graph, x, axis, 0), 1);
    if (!graph_is_ok(graph))
        return;

    /* Sorted, equal rows form runs, each of which starts with the earliest. */
    struct value *order = build_sort_rows(graph, rows);
    struct value *is_new = mark_new_rows(graph, rows, order);
    struct value *starts = true_positions(graph, is_new);
    struct value *ends = shift(graph, starts, -1, graph_size(graph, rows->shape.at[0]));
    struct value *runs = build_cumsum(graph, is_new, (struct cumsum_attrs){0});

    struct value *firsts = pick(graph, order, starts, 0);
    struct value *groups = unsort(graph, with_number(graph, FN_SUB, runs, 1), order);
    struct value *counts = build_binary(graph, FN_SUB, ends, starts);
    if (!is_sorted && graph_is_ok(graph)) {
        order = build_sort_rows(graph, insert_axis(graph, firsts, 1));
        firsts = pick(graph, firsts, order, 0);
        groups = pick(graph, unsort(graph, positions_along(graph, order, 0), order), groups, 0);
        counts = pick(graph, counts, order, 0);
    }

    import->out[0] = pick(graph, x, firsts, axis);
    import->out[1] = firsts;
    import->out[2] = groups;
    import->out[3] = counts;
}

/* NonMaxSuppression */

static struct value *corners_from_centers(struct graph *graph, struct value *boxes)
{
    const struct dim *two = dim_constant(graph->dims, 2);
    graph_require(
        graph,
        dim_equal(graph->dims, dims_from_end(&boxes->shape, -1), dim_constant(graph->dims, 4)),
        boxes, NULL, "a box must be 4 numbers");

    struct value *centers = build_slice(graph, boxes, 2, &dim_zero, two, 1);
    struct value *reach = scale_by(graph, build_slice(graph, boxes, 2, two, two, 1), 0.5);
    struct value *corners[] = {build_binary(graph, FN_SUB, centers, reach),
                               build_binary(graph, FN_ADD, centers, reach)};
    return build_concat(graph, corners, 2, 2);
}

/* NULL if it is left out. */
static struct value *scalar_input(struct import *import, size_t input, enum dtype dtype)
{
    struct value *x = import->in[input];
    if (!x || value_elements(x) == 0)
        return NULL;
    return build_cast(import->graph, build_reshape(import->graph, x, &(struct dims){0}), dtype);
}

static void import_non_max_suppression(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *boxes = build_cast(graph, import->in[0], DT_F32);
    if (attribute_int(import, "center_point_box", 0))
        boxes = corners_from_centers(graph, boxes);

    struct value *most = scalar_input(import, 2, DT_I64);
    struct value *overlap = scalar_input(import, 3, DT_F32);
    most = most ? most : graph_scalar(graph, DT_I64, 0);
    struct value *kept = build_suppress_boxes(
        graph, (struct value *[]){boxes, build_cast(graph, import->in[1], DT_F32), most,
                                  overlap ? overlap : graph_scalar(graph, DT_F32, 0),
                                  scalar_input(import, 4, DT_F32)});
    if (!graph_is_ok(graph))
        return;

    if (most->contents)
        kept = build_slice(graph, kept, 2, &dim_zero,
                           dim_min(import->dims, kept->shape.at[2],
                                   dim_max(import->dims, most->contents[0], &dim_zero)),
                           1);

    /* [n,3]: the image, the class, and the place among those that were kept. */
    struct value *is_kept = build_binary(graph, FN_LESS, graph_scalar(graph, DT_I32, -1), kept);
    struct value *places = build_swap_axes(graph, build_nonzero(graph, is_kept), 0, 1);
    struct value *numbers = build_gather(graph, &op_gather_nd, kept, places, 0);
    struct value *columns[] = {
        build_slice(graph, places, 1, &dim_zero, dim_constant(import->dims, 2), 1),
        insert_axis(graph, build_cast(graph, numbers, DT_I64), 1)};
    import->out[0] = build_concat(graph, columns, 2, 1);
}

const struct onnx_op onnx_select_ops[] = {
    {"Compress", 2, 2, import_compress, 0},
    {"NonMaxSuppression", 2, 5, import_non_max_suppression, 0},
    {"NonZero", 1, 1, import_nonzero, 0},
    {"Unique", 1, 1, import_unique, 0},
    {0},
};
