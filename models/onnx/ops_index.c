/* ops_index.c: ONNX's ops that pick, cut and join. */
#include "base/macros.h"
#include "models/onnx/axes.h"

static void import_concat(struct import *import)
{
    int axis = attribute_axis(import, "axis", 0);
    import->out[0] = build_concat(import->graph, import->in, import->in_count, axis);
}

static void import_gather(struct import *import)
{
    static const struct op *const ops[] = {&op_gather, &op_gather_elements, &op_gather_nd};
    const struct op *op = ops[import->variant];

    int64_t axis = attribute_int(import, op == &op_gather_nd ? "batch_dims" : "axis", 0);
    import->out[0] = build_gather(import->graph, op, import->in[0], import->in[1],
                                  import_axis(import, axis, import->in[0]->shape.rank));
}

enum scatter {
    SCATTER_ELEMENTS,
    SCATTER_ND,
};

static void import_scatter(struct import *import)
{
    static const char *const reductions[] = {"none", "add", "mul", "min", "max", NULL};
    static const enum function functions[] = {FN_COPY, FN_ADD, FN_MUL, FN_MIN, FN_MAX};

    bool is_nd = import->variant == SCATTER_ND;
    struct scatter_attrs attrs = {is_nd ? 0 : attribute_axis(import, "axis", 0),
                                  functions[attribute_choice(import, "reduction", reductions)]};
    import->out[0] = build_scatter(import->graph, is_nd ? &op_scatter_nd : &op_scatter_elements,
                                   import->in[0], import->in[1], import->in[2], attrs);
}

/* A position that may count from the end, counted from 0 and clamped to [low, high]. */
static const struct dim *clamp_position(struct dim_table *dims, const struct dim *position,
                                        const struct dim *size, const struct dim *low,
                                        const struct dim *high)
{
    /* Exporters write "to the end" as the largest number, and no size comes near these. */
    if (position->low >= MAX_TENSOR_ELEMENTS)
        return high;
    if (position->high < -MAX_TENSOR_ELEMENTS)
        return dim_min(dims, low, high);

    position = dim_add(dims, position, dim_mul(dims, dim_less(dims, position, &dim_zero), size));
    return dim_min(dims, dim_max(dims, position, low), high);
}

static struct value *slice_axis(struct graph *graph, struct value *x, int axis,
                                const struct dim *start, const struct dim *end,
                                const struct dim *step)
{
    struct dim_table *dims = graph->dims;
    if (step == &dim_zero)
        graph_fail(graph, ST_INVALID, "a step must not be 0");
    graph_require(graph, dim_sub(dims, &dim_one, dim_equal(dims, step, &dim_zero)), x, NULL,
                  "a step must not be 0");
    if (!require_axis(graph, x, axis))
        return &graph->dummy;

    step = dim_max(dims, dim_min(dims, step, dim_constant(dims, MAX_TENSOR_ELEMENTS)),
                   dim_constant(dims, -MAX_TENSOR_ELEMENTS));
    const struct dim *is_reversed = dim_less(dims, step, &dim_zero);
    const struct dim *size = x->shape.at[axis];
    const struct dim *last = dim_sub(dims, size, is_reversed);
    start = clamp_position(dims, start, size, &dim_zero, last);

    /* To ONNX Runtime the largest number means "to the end" in either direction. */
    if (dim_is_constant(end) && (end->low == INT32_MAX || end->low == INT64_MAX))
        end = dim_select(dims, is_reversed, dim_constant(dims, -MAX_TENSOR_ELEMENTS - 1), end);
    end = clamp_position(dims, end, size, dim_sub(dims, &dim_zero, is_reversed), last);

    const struct dim *stride = dim_max(dims, step, dim_sub(dims, &dim_zero, step));
    const struct dim *span =
        dim_select(dims, is_reversed, dim_sub(dims, start, end), dim_sub(dims, end, start));
    const struct dim *count =
        dim_div(dims, dim_add(dims, span, dim_sub(dims, stride, &dim_one)), stride);
    count = dim_max(dims, count, &dim_zero);
    if (dim_is_constant(step))
        return build_slice(graph, x, axis, start, count, step->low);

    struct value *positions =
        build_range(graph, graph_size(graph, start), graph_size(graph, step), count);
    return build_gather(graph, &op_gather, x, positions, axis);
}

static void import_slice(struct import *import)
{
    struct value *x = import->in[0];
    int rank = x->shape.rank;
    struct integers starts = import_integers(import, 1, "starts");
    struct integers ends = import_integers(import, 2, "ends");
    struct integers axes = import_integers(import, 3, "axes");
    struct integers steps = import_integers(import, 4, "steps");

    if (!starts.is_given || ends.count != starts.count ||
        (axes.is_given && axes.count != starts.count) ||
        (steps.is_given && steps.count != starts.count))
        graph_fail(import->graph, ST_INVALID, "its starts, ends, axes and steps must be as many");
    axes = chosen_axes(import, axes, starts.count, rank);

    struct dim_table *dims = import->dims;
    for (int axis = 0; axis < rank && graph_is_ok(import->graph); axis++)
        if (is_listed(dims, &axes, axis) != &dim_zero)
            x = slice_axis(
                import->graph, x, axis, number_for_axis(dims, &axes, axis, starts.at, &dim_zero),
                number_for_axis(dims, &axes, axis, ends.at, x->shape.at[axis]),
                steps.is_given ? number_for_axis(dims, &axes, axis, steps.at, &dim_one) : &dim_one);
    import->out[0] = x;
}

static void import_split(struct import *import)
{
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    struct value *x = import->in[0];
    int64_t parts = (int64_t)import->node->n_output;

    int axis = attribute_axis(import, "axis", 0);
    struct integers sizes = import_integers(import, 1, "split");
    attribute_require(import, "num_outputs", parts);
    if (sizes.is_given && sizes.count != parts)
        graph_fail(graph, ST_INVALID, "it has %d sizes, but not as many outputs", sizes.count);
    if (!graph_is_ok(graph))
        return;

    /* Without sizes, the parts are equal, but for the last. */
    const struct dim *total = x->shape.at[axis];
    const struct dim *even = dim_div(dims, dim_add(dims, total, dim_constant(dims, parts - 1)),
                                     dim_constant(dims, parts));
    const struct dim *start = &dim_zero;
    for (int64_t i = 0; i < parts; i++) {
        const struct dim *rest = dim_sub(dims, total, start);
        const struct dim *size = sizes.is_given ? sizes.at[i] : i + 1 < parts ? even : rest;
        const struct dim *fits = (i + 1 < parts ? dim_less_equal : dim_equal)(dims, size, rest);

        graph_require(graph, dim_min(dims, dim_less_equal(dims, &dim_zero, size), fits), x, NULL,
                      "the parts must add up to the axis that is split");
        import->out[i] = build_slice(graph, x, axis, start, size, 1);
        start = dim_add(dims, start, size);
    }
}

static void import_reverse_sequence(struct import *import)
{
    struct graph *graph = import->graph;
    int64_t time_axis = attribute_int(import, "time_axis", 0);
    if ((time_axis != 0 && time_axis != 1) ||
        attribute_int(import, "batch_axis", 1) != 1 - time_axis)
        graph_fail(graph, ST_INVALID, "its two axes must be 0 and 1");
    struct value *x = move_axis(graph, import->in[0], (int)time_axis, 1);
    if (!graph_is_ok(graph))
        return;

    require_vector(graph, x, import->in[1], x->shape.at[0], "each sequence needs its length");

    /* A negative length fails in the gather, as one that is too long does. */
    struct value *lengths =
        build_where(graph, with_number(graph, FN_LESS, import->in[1], 0),
                    with_number(graph, FN_MAX, import->in[1], INT32_MAX), import->in[1]);
    struct value *last = insert_axis(graph, with_number(graph, FN_SUB, lengths, 1), 1);
    struct value *times = count_up(graph, last->dtype, x->shape.at[1]);
    times = build_where(graph, build_binary(graph, FN_LESS_EQUAL, times, last),
                        build_binary(graph, FN_SUB, last, times), times);
    x = build_gather(graph, &op_gather_nd, x, insert_axis(graph, times, 2), 1);
    import->out[0] = move_axis(graph, x, 1, (int)time_axis);
}

const struct onnx_op onnx_index_ops[] = {
    {"Concat", 1, ANY_NUMBER, import_concat, 0},
    {"Gather", 2, 2, import_gather, 0},
    {"GatherElements", 2, 2, import_gather, 1},
    {"GatherND", 2, 2, import_gather, 2},
    {"ReverseSequence", 2, 2, import_reverse_sequence, 0},
    {"Scatter", 3, 3, import_scatter, SCATTER_ELEMENTS},
    {"ScatterElements", 3, 3, import_scatter, SCATTER_ELEMENTS},
    {"ScatterND", 3, 3, import_scatter, SCATTER_ND},
    {"Slice", 1, 5, import_slice, 0},
    {"Split", 1, 2, import_split, 0},
    {0},
};
