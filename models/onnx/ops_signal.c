/* ops_signal.c: ONNX's Fourier transforms, and the windows and filters that go with them. */
#include <math.h>

#include "graph/ops/dft.h"
#include "graph/ops/frames.h"
#include "models/onnx/axes.h"

#define MEL_CORNER_HZ 700

/* How many bins of a real signal's spectrum are not mirror images of others. */
static const struct dim *count_bins(struct dim_table *dims, const struct dim *length)
{
    return dim_add(dims, dim_div(dims, length, dim_constant(dims, 2)), &dim_one);
}

static void require_parts(struct graph *graph, const struct value *x, int parts, const char *rule)
{
    graph_require(
        graph,
        dim_equal(graph->dims, dims_from_end(&x->shape, -1), dim_constant(graph->dims, parts)), x,
        NULL, rule);
}

/* Cuts the last axis but one to that length, or fills it up with zeros. */
static struct value *fit_length(struct graph *graph, struct value *x, const struct dim *length)
{
    if (!require_axis(graph, x, 1))
        return &graph->dummy;

    struct dims shape = x->shape;
    struct dims before = dims_filled(shape.rank, &dim_zero);
    shape.at[shape.rank - 2] = length;
    return build_pad(graph, x, PAD_CONSTANT, graph_scalar(graph, x->dtype, 0), &before, &shape);
}

static struct value *transform(struct graph *graph, struct value *x, bool is_onesided)
{
    const struct dim *length = dims_from_end(&x->shape, -2);
    if (is_onesided)
        require_parts(graph, x, 1, "a one-sided transform takes real numbers");
    return build_dft(graph, x, is_onesided ? count_bins(graph->dims, length) : length, 2,
                     (struct dft_attrs){0});
}

static struct value *invert(struct graph *graph, struct value *x, const struct dim *length,
                            bool is_onesided)
{
    if (is_onesided)
        require_parts(graph, x, 2, "a one-sided inverse takes complex numbers");
    x = fit_length(graph, x, is_onesided ? count_bins(graph->dims, length) : length);
    return build_dft(graph, x, length, is_onesided ? 1 : 2, (struct dft_attrs){.is_inverse = true});
}

static void import_dft(struct import *import)
{
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    struct value *x = import->in[0];
    int last = x->shape.rank - 1;
    bool is_inverse = attribute_int(import, "inverse", 0);
    bool is_onesided = attribute_int(import, "onesided", 0);

    const struct dim *axis =
        import->in[2]
            ? import_integer(import, 2, "axis")
            : dim_constant(dims, attribute_int(import, "axis", import->opset < 20 ? 1 : -2));
    axis = chosen_axis(import, axis, x->shape.rank);
    graph_require(graph, dim_less(dims, axis, dim_constant(dims, last)), x, NULL,
                  "the last axis holds a number's parts, and cannot be transformed");
    if (!require_axis(graph, x, 1))
        return;

    struct value *rows = build_swap_axes(graph, around_axis(graph, x, axis, last), 1, 2);
    const struct dim *length = dims_from_end(&rows->shape, -2);
    if (import->in[1])
        length = import_integer(import, 1, "length");
    else if (is_inverse && is_onesided)
        length = dim_mul(dims, dim_sub(dims, length, &dim_one), dim_constant(dims, 2));
    graph_require(graph, dim_less(dims, &dim_zero, length), x, NULL,
                  "a transform's length must be at least 1");

    struct value *y = is_inverse ? invert(graph, rows, length, is_onesided)
                                 : transform(graph, fit_length(graph, rows, length), is_onesided);
    struct dims shape = resized_along(dims, x->shape, axis, dims_from_end(&y->shape, -2));
    shape.at[last] = dims_from_end(&y->shape, -1);
    import->out[0] = build_reshape(graph, build_swap_axes(graph, y, 1, 2), &shape);
}

static void import_stft(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *window = import->in[2];

    /* PyTorch leaves out the last axis of a real signal. */
    struct value *x = align_at(graph, import->in[0], 0, 3);
    graph_require(graph, dim_constant(import->dims, import->in[0]->shape.rank / 2 == 1), x, NULL,
                  "it must have rank 2 or 3");

    const struct dim *length = import->in[3] ? import_integer(import, 3, "frame length")
                               : window      ? dims_from_end(&window->shape, -1)
                                             : dims_from_end(&x->shape, -2);
    require_vector(graph, x, window, length, "the window must be as long as a frame");

    x = build_frames(graph, x, 1, length, import_integer(import, 1, "frame step"));
    if (window)
        x = build_binary(graph, FN_MUL, x, insert_axis(graph, window, 1));
    import->out[0] = transform(graph, x, attribute_int(import, "onesided", 1));
}

static struct value *real_number(struct graph *graph, struct value *x)
{
    return build_cast(graph, build_reshape(graph, x, &(struct dims){0}), DT_F64);
}

enum window_shape {
    BLACKMAN,
    HAMMING,
    OLD_HAMMING, /* before opset 29 */
    HANN,
};

/* Each window is a sum of cosines of 0, 1 and 2 times the angle. */
static void import_window(struct import *import)
{
    static const double all_weights[][3] = {[BLACKMAN] = {0.42, 0.5, 0.08},
                                            [HAMMING] = {0.54, 0.46},
                                            [OLD_HAMMING] = {25.0 / 46, 21.0 / 46},
                                            [HANN] = {0.5, 0.5}};
    struct graph *graph = import->graph;
    bool is_old = import->variant == HAMMING && import->opset < 29;
    const double *weights = all_weights[is_old ? OLD_HAMMING : import->variant];

    const struct dim *size = import_integer(import, 0, "size");
    graph_require(graph, dim_less_equal(import->dims, &dim_zero, size), import->in[0], NULL,
                  "the size must not be negative");
    struct value *period = with_number(graph, FN_SUB, real_number(graph, graph_size(graph, size)),
                                       !attribute_int(import, "periodic", 1));
    struct value *angle = scale_by(
        graph, build_binary(graph, FN_DIV, count_up(graph, DT_F64, size), period), 2 * M_PI);

    struct value *y = scale_by(graph, build_unary(graph, FN_COS, angle),
                               -attribute_float(import, "beta", weights[1]));
    y = with_number(graph, FN_ADD, y, attribute_float(import, "alpha", weights[0]));
    if (weights[2] != 0)
        y = build_binary(
            graph, FN_ADD, y,
            scale_by(graph, build_unary(graph, FN_COS, scale_by(graph, angle, 2)), weights[2]));
    import->out[0] = build_cast(graph, y, attribute_dtype(import, "output_datatype", DT_F32));
}

/* A frequency on the mel scale, but for a factor. */
static struct value *as_pitch(struct graph *graph, struct value *hertz)
{
    return build_unary(graph, FN_LOG1P,
                       with_number(graph, FN_DIV, real_number(graph, hertz), MEL_CORNER_HZ));
}

/* [count]: the bins at which the triangles begin, peak and end. */
static struct value *mel_corners(struct import *import, const struct dim *count)
{
    struct graph *graph = import->graph;
    struct value *const *in = import->in;
    struct value *low = as_pitch(graph, in[3]);
    struct value *span = build_binary(graph, FN_SUB, as_pitch(graph, in[4]), low);
    struct value *step =
        build_binary(graph, FN_DIV, span, real_number(graph, graph_size(graph, count)));

    struct value *x = build_unary(graph, FN_EXPM1, build_range(graph, low, step, count));
    x = build_binary(graph, FN_MUL, scale_by(graph, x, MEL_CORNER_HZ),
                     with_number(graph, FN_ADD, real_number(graph, in[1]), 1));
    return build_unary(graph, FN_FLOOR, build_binary(graph, FN_DIV, x, real_number(graph, in[2])));
}

/* (a - b) / (c - d), or with 1 for a smaller divisor. */
static struct value *slope(struct graph *graph, struct value *a, struct value *b, struct value *c,
                           struct value *d)
{
    return build_binary(graph, FN_DIV, build_binary(graph, FN_SUB, a, b),
                        with_number(graph, FN_MAX, build_binary(graph, FN_SUB, c, d), 1));
}

static void import_mel_weights(struct import *import)
{
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    const struct dim *bands = import_integer(import, 0, "count of bands");
    const struct dim *length = import_integer(import, 1, "length");
    graph_require(graph, dim_less_equal(dims, &dim_zero, dim_min(dims, bands, length)),
                  import->in[0], import->in[1], "neither may be negative");

    struct value *corners = mel_corners(import, dim_add(dims, bands, dim_constant(dims, 2)));
    struct value *begin = build_slice(graph, corners, 0, &dim_zero, bands, 1);
    struct value *peak = build_slice(graph, corners, 0, &dim_one, bands, 1);
    struct value *end = build_slice(graph, corners, 0, dim_constant(dims, 2), bands, 1);
    struct value *bin = insert_axis(graph, count_up(graph, DT_F64, count_bins(dims, length)), 1);

    struct value *y = build_binary(graph, FN_MIN, slope(graph, bin, begin, peak, begin),
                                   slope(graph, end, bin, end, peak));
    y = build_where(graph, build_binary(graph, FN_EQUAL, bin, peak), graph_scalar(graph, DT_F64, 1),
                    build_unary(graph, FN_RELU, y));
    import->out[0] = build_cast(graph, y, attribute_dtype(import, "output_datatype", DT_F32));
}

const struct onnx_op onnx_signal_ops[] = {
    {"BlackmanWindow", 1, 1, import_window, BLACKMAN},
    {"DFT", 1, 3, import_dft, 0},
    {"HammingWindow", 1, 1, import_window, HAMMING},
    {"HannWindow", 1, 1, import_window, HANN},
    {"MelWeightMatrix", 5, 5, import_mel_weights, 0},
    {"STFT", 2, 4, import_stft, 0},
    {0},
};
