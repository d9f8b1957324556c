/* ops_window.c: ONNX's convolutions and poolings.
 *
 * ONNX puts channels before the spatial axes and we put them last, so each op stands between two
 * transposes. Those are views, and between two layers they cancel. */
#include <inttypes.h>
#include <string.h>

#include "base/macros.h"
#include "models/onnx/windows.h"

struct value *channels_last(struct graph *graph, struct value *x)
{
    return move_axis(graph, x, 1, x->shape.rank - 1);
}

struct value *channels_first(struct graph *graph, struct value *x)
{
    return move_axis(graph, x, x->shape.rank - 1, 1);
}

/* How many spatial axes x has. 0 after a failure. */
static int count_spatial_axes(struct graph *graph, const struct value *x)
{
    int axes = x->shape.rank - 2;
    if (axes < 1 || axes > WINDOW_MAX_AXES)
        graph_fail(graph, ST_UNSUPPORTED, "%s is %s, but only 1 to %d spatial axes are supported",
                   value_name(x), dims_text(&x->shape).text, WINDOW_MAX_AXES);
    return graph_is_ok(graph) ? axes : 0;
}

int32_t window_bounded(struct import *import, const char *name, int64_t number, int32_t least)
{
    if (number >= least && number <= WINDOW_MAX_SIZE)
        return (int32_t)number;
    graph_fail(import->graph, ST_INVALID, "'%s' has %" PRId64 ", which is not in [%d, %d]", name,
               number, least, WINDOW_MAX_SIZE);
    return least;
}

/* Member `i` of an attribute that has `count`. Its least value is also its default. */
static int32_t member(struct import *import, const char *name, int i, int count, int32_t least)
{
    const Onnx__Attribute *list = attribute_find(import, name, ONNX__ATTRIBUTE__TYPE__INTS);
    if (list && list->n_ints == (size_t)count)
        return window_bounded(import, name, list->ints[i], least);
    if (list)
        graph_fail(import->graph, ST_INVALID, "'%s' has %zu numbers, but needs %d", name,
                   list->n_ints, count);
    return least;
}

struct window_axis import_window_axis(struct import *import, int axis, int axes)
{
    return (struct window_axis){
        .taps = 1,
        .stride = member(import, "strides", axis, axes, 1),
        .dilation = member(import, "dilations", axis, axes, 1),
        .before = member(import, "pads", axis, 2 * axes, 0),
        .after = member(import, "pads", axes + axis, 2 * axes, 0),
    };
}

struct window import_window(struct import *import, const struct value *x, const struct value *w)
{
    static const char *const modes[] = {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", NULL};
    static const enum padding paddings[] = {PADDING_EXPLICIT, PADDING_SAME_UPPER,
                                            PADDING_SAME_LOWER, PADDING_EXPLICIT};
    int mode = attribute_choice(import, "auto_pad", modes);
    bool has_shape = attribute_find(import, "kernel_shape", ONNX__ATTRIBUTE__TYPE__INTS) != NULL;
    if (!has_shape && !w)
        graph_fail(import->graph, ST_INVALID, "it needs the attribute 'kernel_shape'");

    struct window window = {paddings[mode], {{0}}};
    int axes = count_spatial_axes(import->graph, x);
    for (int i = 0; i < axes; i++) {
        struct window_axis *along = &window.axes[i];
        *along = import_window_axis(import, i, axes);
        along->taps = member(import, "kernel_shape", i, axes, 1);
        if (w && !has_shape) {
            int64_t taps = import_fixed(import, dims_from_end(&w->shape, i - axes), "filter size");
            along->taps = window_bounded(import, "kernel_shape", taps, 1);
        }
        if (mode != 0 && (along->before || along->after))
            graph_fail(import->graph, ST_INVALID, "it has both 'pads' and 'auto_pad'");
    }
    return window;
}

static struct conv_attrs read_conv(struct import *import, const struct value *x,
                                   const struct value *w)
{
    return (struct conv_attrs){
        .window = import_window(import, x, w),
        .groups = window_bounded(import, "group", attribute_int(import, "group", 1), 1),
    };
}

struct value *import_convolution(struct import *import, struct value *x, struct value *w,
                                 struct value *bias)
{
    struct graph *graph = import->graph;
    struct conv_attrs attrs = read_conv(import, x, w);

    /* [M,C/groups,taps..] becomes [taps..,C/groups,M]. */
    w = move_axis(graph, channels_last(graph, w), 0, w->shape.rank - 1);
    return channels_first(
        graph, build_conv(graph, &op_conv, channels_last(graph, x), w, bias, NULL, &attrs));
}

static void import_conv(struct import *import)
{
    import->out[0] = import_convolution(import, import->in[0], import->in[1], import->in[2]);
}

/* Turns `output_padding`, `output_shape` and `auto_pad` into explicit padding. */
static void settle_padding(struct import *import, struct window *window, int axis, int axes)
{
    struct window_axis *along = &window->axes[axis];
    int32_t extra = member(import, "output_padding", axis, axes, 0);
    bool has_shape = attribute_find(import, "output_shape", ONNX__ATTRIBUTE__TYPE__INTS) != NULL;

    if (has_shape || window->padding != PADDING_EXPLICIT) {
        int64_t total = (int64_t)(along->taps - 1) * along->dilation + 1 + extra - along->stride;
        if (has_shape) {
            int64_t size = import_fixed(import, import->in[0]->shape.at[2 + axis], "input's size");
            total += MIN(size, INT32_MAX) * along->stride -
                     member(import, "output_shape", axis, axes, 1);
        } else if (total < 0) {
            graph_fail(import->graph, ST_UNSUPPORTED,
                       "'auto_pad' with a kernel smaller than its stride is not supported, since "
                       "ONNX and ONNX Runtime disagree on the result's size");
        }

        int32_t both = window_bounded(import, "pads", total, -WINDOW_MAX_SIZE);
        along->before = (MAX(both, 0) + (window->padding != PADDING_SAME_UPPER)) / 2;
        along->after = both - along->before;
    }
    along->after -= extra;
}

/* [C,M/groups,taps..] as [taps..,C/groups,M]. */
static struct value *regroup_filters(struct graph *graph, struct value *w, int32_t groups)
{
    struct dim_table *dims = graph->dims;
    int rank = w->shape.rank;
    if (!require_axis(graph, w, 2) || count_spatial_axes(graph, w) == 0)
        return &graph->dummy;

    w = split_axis(graph, w, 0, dim_constant(dims, groups), NULL);
    w = move_axis(graph, move_axis(graph, move_axis(graph, w, 1, rank), 0, rank), 0, rank);
    return join_axes(graph, w, rank - 1, rank + 1);
}

static void import_conv_transpose(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    struct conv_attrs attrs = read_conv(import, x, import->in[1]);

    int axes = count_spatial_axes(graph, x);
    for (int i = 0; i < axes; i++)
        settle_padding(import, &attrs.window, i, axes);
    attrs.window.padding = PADDING_EXPLICIT;

    struct value *w = regroup_filters(graph, import->in[1], attrs.groups);
    import->out[0] =
        channels_first(graph, build_conv(graph, &op_conv_transpose, channels_last(graph, x), w,
                                         import->in[2], NULL, &attrs));
}

static void import_pool(struct import *import)
{
    struct graph *graph = import->graph;
    struct pool_attrs attrs = {
        .window = import_window(import, import->in[0], NULL),
        .kind = (enum pool_kind)import->variant,
        .rounds_up = attribute_int(import, "ceil_mode", 0) &&
                     strcmp(attribute_string(import, "auto_pad", ""), "VALID") != 0,
    };
    if (attrs.kind == POOL_MAX)
        attribute_ignore(import, "storage_order"); /* shapes only the indices */
    else if (attrs.kind == POOL_LP)
        attrs.power = window_bounded(import, "p", attribute_int(import, "p", 2), 1);
    else if (attribute_int(import, "count_include_pad", 0))
        attrs.kind = POOL_AVERAGE_PADDED;

    if (attrs.kind == POOL_AVERAGE_PADDED && attrs.rounds_up &&
        attrs.window.padding == PADDING_EXPLICIT &&
        !attribute_find(import, "pads", ONNX__ATTRIBUTE__TYPE__INTS))
        graph_fail(graph, ST_UNSUPPORTED,
                   "'ceil_mode' with 'count_include_pad' is supported only with 'pads'; without "
                   "them, ONNX and ONNX Runtime divide by different counts");

    import->out[0] =
        channels_first(graph, build_pool(graph, channels_last(graph, import->in[0]), &attrs));
    if (attrs.kind == POOL_MAX && import->node->n_output > 1)
        import->out[1] = find_maxima(import, &attrs.window, import->in[0], import->out[0]);
}

static void import_global_pool(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = channels_last(graph, import->in[0]);
    if (!graph_is_ok(graph))
        return;

    struct reduce_attrs attrs = {(enum reduction)import->variant, axis_bits(1, x->shape.rank - 1)};
    import->out[0] = channels_first(graph, build_reduce(graph, x, attrs));
}

static void import_global_lp_pool(struct import *import)
{
    struct graph *graph = import->graph;
    double power = window_bounded(import, "p", attribute_int(import, "p", 2), 1);
    struct value *x = build_unary(graph, FN_ABS, widen(graph, import->in[0]));
    x = reduce_axes(graph, with_number(graph, FN_POW, x, power), REDUCE_SUM,
                    axis_bits(2, x->shape.rank));
    import->out[0] =
        build_cast(graph, with_number(graph, FN_POW, x, 1 / power), import->in[0]->dtype);
}

/* Local response normalization averages squares over a window of channels. */
static void import_lrn(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = widen(graph, channels_last(graph, import->in[0]));
    int32_t size = window_bounded(import, "size", attribute_int(import, "size", 0), 1);
    struct pool_attrs attrs = {
        .window.axes = {{size, 1, 1, (size - 1) / 2, size / 2}},
        .kind = POOL_AVERAGE_PADDED,
    };

    struct value *squares = flatten_at(graph, build_binary(graph, FN_MUL, x, x), x->shape.rank - 1);
    struct value *mean = build_pool(graph, insert_axis(graph, squares, 2), &attrs);
    mean = scale_by(graph, build_reshape(graph, mean, &x->shape),
                    attribute_float(import, "alpha", 1e-4));
    mean = with_number(graph, FN_ADD, mean, attribute_float(import, "bias", 1));
    mean = with_number(graph, FN_POW, mean, attribute_float(import, "beta", 0.75));
    import->out[0] = channels_first(
        graph, build_cast(graph, build_binary(graph, FN_DIV, x, mean), import->in[0]->dtype));
}

const struct onnx_op onnx_window_ops[] = {
    {"AveragePool", 1, 1, import_pool, POOL_AVERAGE},
    {"Col2Im", 3, 3, import_col2im, 0},
    {"Conv", 2, 3, import_conv, 0},
    {"ConvTranspose", 2, 3, import_conv_transpose, 0},
    {"DeformConv", 3, 5, import_deformed_conv, 0},
    {"GlobalAveragePool", 1, 1, import_global_pool, REDUCE_MEAN},
    {"GlobalLpPool", 1, 1, import_global_lp_pool, 0},
    {"GlobalMaxPool", 1, 1, import_global_pool, REDUCE_MAX},
    {"LpPool", 1, 1, import_pool, POOL_LP},
    {"LRN", 1, 1, import_lrn, 0},
    {"MaxPool", 1, 1, import_pool, POOL_MAX},
    {"MaxUnpool", 2, 3, import_max_unpool, 0},
    {0},
};
