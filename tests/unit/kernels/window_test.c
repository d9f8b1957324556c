#include <math.h>

#include "tests/unit/kernels/rig.h"

/* On and beside the edges of vectors and tiles. */
static const int64_t channel_counts[] = {1, 2, 3, 7, 8, 9, 16, 17, 24, 33, 49};

/* As a convolutional network's input is: [N,C,spatial..] in memory. */
#define CHANNELS_FIRST SPACING_COUNT

static struct window random_window(struct rig *rig, int axes)
{
    struct window window = {.padding = (enum padding)(rig_below(rig, 2) * rig_below(rig, 3))};
    bool is_explicit = window.padding == PADDING_EXPLICIT;

    for (int i = 0; i < axes; i++) {
        struct window_axis *along = &window.axes[i];
        along->taps = 1 + (int32_t)rig_below(rig, axes == 1 ? 7 : 3);
        along->stride = 1 + (int32_t)(rig_below(rig, 2) * rig_below(rig, 3));
        along->dilation = 1 + (int32_t)(rig_below(rig, 2) * rig_below(rig, 3));
        along->before = is_explicit ? (int32_t)rig_below(rig, 3) : 0;
        along->after = is_explicit ? (int32_t)rig_below(rig, 3) : 0;
    }
    return window;
}

static struct window square_window(int axes, int32_t taps, int32_t stride, int32_t padding)
{
    struct window window = {0};
    for (int i = 0; i < axes; i++)
        window.axes[i] = (struct window_axis){taps, stride, 1, padding, padding};
    return window;
}

/* Just large enough for the window with its padding, or a little larger. */
static struct shape random_image(struct rig *rig, const struct window *window, int axes,
                                 int64_t channels)
{
    struct shape shape = {axes + 2, {1 + rig_below(rig, 2)}};
    for (int i = 0; i < axes; i++) {
        const struct window_axis *along = &window->axes[i];
        int64_t least = (along->taps - 1) * along->dilation + 1 - along->before - along->after;
        shape.dims[1 + i] = MAX(least, 1) + rig_below(rig, i == axes - 1 ? 14 : 3);
    }
    shape.dims[1 + axes] = channels;
    return shape;
}

static struct shape result_shape(struct shape shape, const struct window *window, bool rounds_up,
                                 int64_t channels)
{
    for (int i = 0; i < shape.rank - 2; i++) {
        const struct window_axis *along = &window->axes[i];
        struct window_padding padding = window_padding(window, i, shape.dims[1 + i]);
        int64_t room = shape.dims[1 + i] + padding.before + padding.after -
                       (along->taps - 1) * along->dilation - 1;
        shape.dims[1 + i] = 1 + (room + (rounds_up ? along->stride - 1 : 0)) / along->stride;
    }
    shape.dims[shape.rank - 1] = channels;
    return shape;
}

static struct shape spread_shape(struct shape shape, const struct window *window, int64_t channels)
{
    for (int i = 0; i < shape.rank - 2; i++) {
        const struct window_axis *along = &window->axes[i];
        shape.dims[1 + i] = (shape.dims[1 + i] - 1) * along->stride + 1 +
                            (along->taps - 1) * along->dilation - along->before - along->after;
    }
    shape.dims[shape.rank - 1] = channels;
    return shape;
}

static struct tensor image_input(struct rig *rig, enum dtype dtype, struct shape shape,
                                 enum spacing spacing)
{
    if (spacing != CHANNELS_FIRST)
        return rig_input(rig, dtype, shape, spacing, 1);

    struct shape stored = shape;
    for (int i = 1; i < shape.rank; i++)
        stored.dims[i] = shape.dims[i == 1 ? shape.rank - 1 : i - 1];
    struct tensor x = rig_input(rig, dtype, stored, DENSE, 1);
    for (int i = 2; i < shape.rank; i++)
        x = swap_axes(x, i - 1, i);
    return x;
}

/* What the calls of one launch share. */
struct layer {
    enum dtype dtype;
    union op_attrs attrs;
    int64_t filters;
    bool has_bias, has_residual, has_gate;
    enum spacing x, w, y, residual;
};

static struct layer random_layer(struct rig *rig, enum dtype dtype, struct window window,
                                 int64_t groups, int64_t filters)
{
    struct layer layer = {dtype, {.conv = {window, (int32_t)groups}}, .filters = filters};
    layer.has_bias = rig_below(rig, 4) > 0;
    layer.has_residual = rig_below(rig, 2);
    layer.attrs.conv.activation = (enum activation)rig_below(rig, ACTIVATION_COUNT);
    layer.attrs.conv.slope = layer.attrs.conv.activation == ACTIVATION_LEAKY_RELU ? 0.1F : 0;
    if (layer.has_residual && rig_below(rig, 2))
        layer.attrs.conv.residual_place = RESIDUAL_OUTSIDE;
    if (layer.attrs.conv.activation == ACTIVATION_CLAMP) {
        layer.attrs.conv.low = -0.5;
        layer.attrs.conv.high = 0.75;
    }

    if (rig_below(rig, 3) > 0) {
        layer.x = (enum spacing)rig_below(rig, CHANNELS_FIRST + 1);
        layer.w = rig_spacing(rig);
        layer.y = rig_spacing(rig);
        layer.residual = rig_spacing(rig);
    }
    return layer;
}

static struct tensor gate_input(struct rig *rig, const struct layer *layer, struct shape image)
{
    for (int i = 1; i < image.rank - 1; i++)
        image.dims[i] = 1;
    return rig_input(rig, layer->dtype, image, layer->residual, 1);
}

/* One or two calls. */
static void make_conv(struct rig *rig, const struct layer *layer, const struct shape *images,
                      size_t count, struct call_draft calls[2])
{
    const struct conv_attrs *attrs = &layer->attrs.conv;
    int axes = images->rank - 2;
    struct shape w = {.rank = axes + 2};
    for (int i = 0; i < axes; i++)
        w.dims[i] = attrs->window.axes[i].taps;
    w.dims[axes] = images->dims[axes + 1] / attrs->groups;
    w.dims[axes + 1] = layer->filters;

    /* Scaled so that the sums land where the activations bend. */
    calls[0] = (struct call_draft){.attrs = &layer->attrs};
    double depth = (double)shape_elements(&w) / (double)layer->filters;
    calls[0].in[1] = rig_input(rig, layer->dtype, w, layer->w, 5 / sqrt(depth + 1));
    if (layer->has_bias)
        calls[0].in[2] = rig_input(rig, layer->dtype, SHAPE(layer->filters), layer->w, 1);
    calls[1] = calls[0];

    for (size_t i = 0; i < count; i++) {
        struct shape y = strcmp(rig->op, "conv") != 0
                             ? spread_shape(images[i], &attrs->window, layer->filters)
                             : result_shape(images[i], &attrs->window, false, layer->filters);
        calls[i].in[0] = image_input(rig, layer->dtype, images[i], layer->x);
        if (layer->has_residual)
            calls[i].in[3] = rig_input(rig, layer->dtype, y, layer->residual, 1);
        if (layer->has_gate)
            calls[i].in[4] = gate_input(rig, layer, images[i]);
        calls[i].out[0] = rig_output(rig, layer->dtype, y, layer->y);
    }
}

static void check_conv(struct rig *rig, const struct layer *layer, const struct shape *images,
                       size_t count)
{
    struct call_draft calls[2];
    make_conv(rig, layer, images, count, calls);
    rig_check(rig, calls, count);
}

/* A layer that Winograd's kernel takes. */
static struct layer winograd_layer(struct rig *rig, int32_t padding, int64_t filters)
{
    struct layer layer = random_layer(rig, DT_F32, square_window(2, 3, 1, padding), 1, filters);
    layer.x = layer.y = layer.residual = rig_below(rig, 2) ? DENSE : PADDED;
    return layer;
}

TEST_EACH(conv_is_right_for_any_window_and_groups, FLOAT_TYPE_COUNT)
{
    struct rig rig;
    rig_init(&rig, "conv");
    rig.random = (uint64_t)_i;

    for (int i = 0; i < (_i == 0 ? 108 : 18); i++) {
        int axes = 1 + i % 3;
        bool is_depthwise = i / 3 % 3 == 0;
        struct window window =
            i / 9 % 4 == 1 ? square_window(axes, 1, 1, 0) : random_window(&rig, axes);

        int64_t groups = is_depthwise ? RIG_PICK(&rig, channel_counts) : 1 + i / 3 % 3 / 2 * 2;
        int64_t channels = groups * (is_depthwise ? 1 : 1 + rig_below(&rig, 10));
        int64_t filters = groups * (is_depthwise ? 1 : RIG_PICK(&rig, channel_counts));
        struct layer layer = random_layer(&rig, float_types[_i], window, groups, filters);
        layer.has_gate = rig_below(&rig, 4) == 0;

        struct shape images[2];
        for (size_t j = 0; j < COUNT_OF(images); j++)
            images[j] = random_image(&rig, &window, axes, channels);
        check_conv(&rig, &layer, images, COUNT_OF(images));
    }

    struct layer layer = winograd_layer(&rig, 1, 16);
    check_conv(&rig, &layer, &SHAPE(1, 10, 10, 16), 1);

    if (float_types[_i] != DT_F64)
        rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST(conv_is_right_across_cache_blocks_and_pieces)
{
    static const struct {
        struct shape x;
        int32_t taps, stride, padding, groups, filters;
        enum spacing spacing;
    } cases[] = {
        {{4, {1, 30, 29, 3}}, 7, 2, 3, 1, 20, CHANNELS_FIRST},   /* a stem */
        {{4, {2, 32, 48, 3}}, 16, 16, 0, 1, 50, CHANNELS_FIRST}, /* patches of an image */
        {{3, {1, 300, 20}}, 3, 1, 1, 1, 17, CHANNELS_FIRST},     /* frames of speech */
        {{4, {3, 7, 7, 90}}, 3, 1, 1, 1, 18, DENSE},
        {{4, {1, 5, 5, 8}}, 3, 2, 1, 1, 400, DENSE},
        {{4, {2, 9, 9, 400}}, 1, 1, 0, 1, 20, DENSE},
        {{4, {2, 9, 9, 40}}, 1, 2, 0, 2, 20, DENSE},
        {{4, {1, 2, 3, 530}}, 1, 1, 0, 1, 70, DENSE},
        {{4, {1, 3, 3, 0}}, 3, 1, 1, 1, 5, DENSE},
        {{4, {1, 0, 3, 4}}, 1, 1, 1, 4, 4, DENSE},
        {{4, {1, 4, 11, 800}}, 3, 1, 1, 800, 800, DENSE},
        {{4, {1, 9, 12, 20}}, 7, 1, 3, 20, 20, CHANNELS_FIRST},
        {{3, {1, 600, 20}}, 5, 1, 2, 20, 20, DENSE},
    };
    struct rig rig;
    rig_init(&rig, "conv");

    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        size_t c = i / 2;
        struct window window =
            square_window(cases[c].x.rank - 2, cases[c].taps, cases[c].stride, cases[c].padding);
        struct layer layer =
            random_layer(&rig, i % 2 ? DT_F16 : DT_F32, window, cases[c].groups, cases[c].filters);
        layer.x = cases[c].spacing;
        check_conv(&rig, &layer, &cases[c].x, 1);
    }
    rig_fini(&rig);
}

TEST(depthwise_lines_are_right_at_every_edge)
{
    static const int32_t windows[][2] = {{3, 1}, {3, 2}, {5, 1}, {5, 2}, {7, 1}};
    struct rig rig;
    rig_init(&rig, "conv");
    rig.kernel_prefix = "depthwise_";

    for (size_t i = 0; i < 4 * COUNT_OF(windows); i++) {
        int32_t taps = windows[i / 4][0], stride = windows[i / 4][1];
        int64_t channels = (int64_t[]){16, 24, 35, 17}[i % 4];
        struct window window = square_window(2, taps, stride, i % 4 ? taps / 2 : taps);
        struct layer layer = random_layer(&rig, DT_F32, window, channels, channels);
        layer.x = layer.y = i % 2 ? DENSE : PADDED;
        layer.has_residual = false;

        struct shape images[] = {SHAPE(2, 3, 1 + rig_below(&rig, 8), channels),
                                 SHAPE(1, 2, (17 + rig_below(&rig, 7)) * stride, channels)};
        check_conv(&rig, &layer, images, COUNT_OF(images));
    }
    rig_fini(&rig);
}

TEST(winograd_is_right_across_tiles_parts_and_blocks)
{
    static const struct {
        struct shape x;
        int32_t padding, filters;
    } cases[] = {
        {{4, {1, 12, 15, 17}}, 0, 33}, {{4, {2, 10, 11, 16}}, 1, 24}, {{4, {1, 9, 8, 70}}, 2, 17},
        {{4, {1, 29, 26, 16}}, 1, 16}, {{4, {1, 1, 1, 20}}, 6, 48},
    };
    struct rig rig;
    rig_init(&rig, "conv");
    rig.kernel_prefix = "winograd_";

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct layer layer = winograd_layer(&rig, cases[i].padding, cases[i].filters);
        check_conv(&rig, &layer, &cases[i].x, 1);
    }

    /* The most channels, and sizes that are known only at run time. */
    struct layer layer = winograd_layer(&rig, 1, 16);
    check_conv(&rig, &layer, (struct shape[]){SHAPE(1, 1, 37, 512), SHAPE(1, 2, 1, 512)}, 2);

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST(winograd_spreads_no_infinity_beyond_its_window)
{
    struct rig rig;
    rig_init(&rig, "conv");
    rig.kernel_prefix = "winograd_";

    struct call_draft calls[2];
    struct layer layer = winograd_layer(&rig, 1, 40);
    layer.attrs.conv.activation = ACTIVATION_RELU;
    make_conv(&rig, &layer, &SHAPE(1, 11, 13, 16), 1, calls);
    value_set(&calls[0].in[0], (3 * 13 + 4) * 16 + 5, INFINITY);
    value_set(&calls[0].in[0], (10 * 13 + 12) * 16, NAN);
    rig_check(&rig, calls, 1);

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST(conv_of_whole_numbers_is_exact)
{
    struct rig rig;
    rig_init(&rig, "conv");
    rig.is_exact = true;

    struct call_draft calls[2];
    struct layer layer = {DT_F32, {.conv = {square_window(2, 3, 1, 1), 1}}, .filters = 16};
    make_conv(&rig, &layer, &SHAPE(1, 10, 10, 16), 1, calls);
    for (int input = 0; input < 2; input++)
        for (int64_t i = 0; i < shape_elements(&calls[0].in[input].shape); i++)
            value_set(&calls[0].in[input], i, (double)(rig_below(&rig, 511) - 255));
    rig_check(&rig, calls, 1);
    rig_fini(&rig);
}

TEST(conv_transpose_is_right_for_any_window_and_groups)
{
    struct rig rig;
    rig_init(&rig, "conv_transpose");

    for (int i = 0; i < 36; i++) {
        int axes = 1 + i % 3;
        struct window window = random_window(&rig, axes);
        struct shape image = {axes + 2, {2}};
        window.padding = PADDING_EXPLICIT;
        for (int axis = 0; axis < axes; axis++) {
            window.axes[axis].before -= 1;
            window.axes[axis].after -= 1;
            image.dims[1 + axis] = 3 + rig_below(&rig, axes == 1 ? 150 : 2);
        }

        int64_t groups = 1 + i % 2;
        image.dims[1 + axes] = groups * (axes == 1 ? 1 + rig_below(&rig, 90) : 3);
        struct layer layer = random_layer(&rig, float_types[i % 4 ? 0 : i / 4 % FLOAT_TYPE_COUNT],
                                          window, groups, groups * (1 + rig_below(&rig, 18)));
        layer.has_gate = i % 5 == 0;
        check_conv(&rig, &layer, &image, 1);
    }

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

static struct call_draft pool_call(struct rig *rig, const union op_attrs *attrs, enum dtype dtype,
                                   struct shape x, enum spacing spacing)
{
    struct call_draft call = {attrs, .in = {image_input(rig, dtype, x, spacing)}};
    struct shape y =
        result_shape(x, &attrs->pool.window, attrs->pool.rounds_up, x.dims[x.rank - 1]);
    call.out[0] = rig_output(rig, dtype, y, rig_spacing(rig));
    if (dtype_is_float(dtype))
        value_set(&call.in[0], rig_below(rig, shape_elements(&x)), NAN);
    return call;
}

TEST(pool_is_right_for_any_window_and_passes_nan_on)
{
    static const enum dtype types[] = {DT_F32,  DT_F32, DT_F32, DT_F16,
                                       DT_BF16, DT_F64, DT_I8,  DT_U8};
    struct rig rig;
    rig_init(&rig, "pool");

    for (int i = 0; i < 120; i++) {
        int axes = 1 + i % 3;
        enum dtype dtype = types[i / 3 % 8];
        union op_attrs attrs = {.pool = {.window = random_window(&rig, axes)}};
        attrs.pool.kind = dtype_is_float(dtype) ? (enum pool_kind)(i / 24 % 4) : POOL_MAX;
        attrs.pool.power = attrs.pool.kind == POOL_LP ? 1 + i % 4 : 0;
        attrs.pool.rounds_up = attrs.pool.window.padding == PADDING_EXPLICIT && rig_below(&rig, 2);
        rig.is_exact = attrs.pool.kind == POOL_MAX;

        struct call_draft calls[2];
        for (size_t j = 0; j < COUNT_OF(calls); j++) {
            int64_t channels = RIG_PICK(&rig, channel_counts);
            struct shape x = random_image(&rig, &attrs.pool.window, axes, channels);
            calls[j] = pool_call(&rig, &attrs, dtype, x, (enum spacing)(i % (CHANNELS_FIRST + 1)));
        }
        rig_check(&rig, calls, COUNT_OF(calls));
    }

    rig.is_exact = false;
    for (enum pool_kind kind = POOL_MAX; kind <= POOL_AVERAGE; kind++) {
        union op_attrs attrs = {.pool = {square_window(2, 7, 2, 1), .kind = kind}};
        struct call_draft call = pool_call(&rig, &attrs, DT_F32, SHAPE(1, 7, 15, 780), DENSE);
        rig_check(&rig, &call, 1);
    }

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}
