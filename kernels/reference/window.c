/* window.c: conv, conv_transpose and pool, which visit the taps of one output position at a time.
 */
#include <math.h>

#include "base/macros.h"
#include "kernels/reference/reference.h"

/* The taps along one axis that meet the input, at evenly spaced taps and positions. */
struct tap_reach {
    int64_t count;
    int64_t tap, tap_step;
    int64_t position, position_step;
};

struct patch {
    const struct call *call;
    int axes;
    struct tap_reach reach[WINDOW_MAX_AXES];
    int64_t taps, padded_taps; /* inside x, and inside x and its padding */
    int64_t image;
};

/* How many taps of a window that starts at `start` lie before `limit`. */
static int64_t taps_before(const struct window_axis *along, int64_t start, int64_t limit)
{
    return start < limit ? MIN(DIV_CEIL(limit - start, along->dilation), along->taps) : 0;
}

static struct tap_reach reach_forward(const struct window_axis *along, int64_t start, int64_t size)
{
    int64_t first = taps_before(along, start, 0);
    return (struct tap_reach){taps_before(along, start, size) - first, first, 1,
                              start + first * along->dilation, along->dilation};
}

/* Those that land on output position `target`, counted from the start of the padding. */
static struct tap_reach reach_backward(const struct window_axis *along, int64_t target,
                                       int64_t size)
{
    struct tap_reach reach = {0};
    for (int64_t tap = 0; tap < along->taps; tap++) {
        int64_t start = target - tap * along->dilation;
        int64_t position = start / along->stride;
        if (start < 0 || start % along->stride != 0 || position >= size)
            continue;

        if (reach.count == 0)
            reach = (struct tap_reach){.tap = tap, .position = position};
        if (reach.count++ == 1) {
            reach.tap_step = tap - reach.tap;
            reach.position_step = position - reach.position;
        }
    }
    return reach;
}

/* The patch of the `number`th position of y, counted over all images. */
static struct patch patch_at(const struct call *call, const struct window *window, int64_t number,
                             bool is_transposed)
{
    const struct tensor *x = &call->in[0];
    struct patch patch = {.call = call, .axes = x->shape.rank - 2, .taps = 1, .padded_taps = 1};

    for (int axis = patch.axes - 1; axis >= 0; axis--) {
        const struct window_axis *along = &window->axes[axis];
        int64_t size = x->shape.dims[1 + axis];
        struct window_padding padding = window_padding(window, axis, size);
        int64_t position = number % call->out[0].shape.dims[1 + axis];
        number /= call->out[0].shape.dims[1 + axis];

        if (is_transposed) {
            patch.reach[axis] = reach_backward(along, position + padding.before, size);
        } else {
            int64_t start = position * along->stride - padding.before;
            patch.reach[axis] = reach_forward(along, start, size);
            patch.padded_taps *= taps_before(along, start, size + padding.after);
        }
        patch.taps *= patch.reach[axis].count;
    }
    patch.image = number;
    return patch;
}

/* Where one of the patch's taps lies in x, and in w if there is one. */
struct tap {
    int64_t x_offset, w_offset;
};

static struct tap tap_at(const struct patch *patch, int64_t number)
{
    const struct tensor *x = &patch->call->in[0], *w = call_input(patch->call, 1);
    struct tap tap = {patch->image * x->strides[0], 0};
    for (int axis = patch->axes - 1; axis >= 0; axis--) {
        const struct tap_reach *reach = &patch->reach[axis];
        int64_t i = number % reach->count;
        number /= reach->count;
        tap.x_offset += (reach->position + i * reach->position_step) * x->strides[1 + axis];
        tap.w_offset += (reach->tap + i * reach->tap_step) * w->strides[axis];
    }
    return tap;
}

static double activate(const struct conv_attrs *attrs, double y)
{
    static const enum function functions[] = {
        [ACTIVATION_NONE] = FN_COPY,
        [ACTIVATION_RELU] = FN_RELU,
        [ACTIVATION_HARD_SWISH] = FN_HARD_SWISH,
        [ACTIVATION_SIGMOID] = FN_SIGMOID,
    };
    if (attrs->activation == ACTIVATION_CLAMP)
        return apply_real(FN_MIN, apply_real(FN_MAX, y, attrs->low), attrs->high);
    if (attrs->activation == ACTIVATION_LEAKY_RELU)
        return apply_real(FN_RELU, y, 0) + attrs->slope * apply_real(FN_MIN, y, 0);
    if (attrs->activation == ACTIVATION_SILU)
        return y * apply_real(FN_SIGMOID, y, 0);
    return apply_real(functions[attrs->activation], y, 0);
}

static double convolve(const struct patch *patch, int64_t channel)
{
    const struct tensor *w = &patch->call->in[1];
    int64_t depth = w->shape.dims[patch->axes];
    int64_t group = channel / (w->shape.dims[patch->axes + 1] / patch->call->attrs->conv.groups);
    const struct tensor *gates = call_input(patch->call, 4);
    struct row gate = row_at(gates, patch->image * gates->strides[0]);

    double sum = 0;
    for (int64_t i = 0; i < patch->taps && depth > 0; i++) {
        struct tap tap = tap_at(patch, i);
        struct row x = row_at(&patch->call->in[0], tap.x_offset);
        struct row filter = {w->data, w->dtype,
                             tap.w_offset + channel * w->strides[patch->axes + 1],
                             w->strides[patch->axes]};
        for (int64_t c = 0; c < depth; c++) {
            double factor = gate.dtype == DT_NONE ? 1 : row_load(&gate, group * depth + c);
            sum += row_load(&x, group * depth + c) * factor * row_load(&filter, c);
        }
    }
    return sum;
}

static void convolve_all(const struct call *call, bool is_transposed)
{
    const struct conv_attrs *attrs = &call->attrs->conv;
    struct tensor views[] = {call->out[0], call->in[3]};
    struct row bias = row_at(&call->in[2], 0);

    struct walk walk;
    for (walk_along(&walk, views, 2, views[0].shape.rank - 1); walk.left > 0; walk_next(&walk)) {
        struct patch patch = patch_at(call, &attrs->window, walk.rows - walk.left, is_transposed);
        for (int64_t m = 0; m < walk.length; m++) {
            double sum = convolve(&patch, m) + row_load_or_zero(&bias, m);
            double residual = row_load_or_zero(&walk.row[1], m);
            row_store(&walk.row[0], m,
                      attrs->residual_place == RESIDUAL_INSIDE ? activate(attrs, sum + residual)
                                                               : activate(attrs, sum) + residual);
        }
    }
}

void reference_conv(const struct call *call)
{
    convolve_all(call, false);
}

void reference_conv_transpose(const struct call *call)
{
    convolve_all(call, true);
}

static double pool_channel(const struct patch *patch, int64_t channel)
{
    const struct pool_attrs *attrs = &patch->call->attrs->pool;
    enum dtype dtype = patch->call->in[0].dtype;
    double largest = dtype == DT_U8 ? 0 : dtype == DT_I8 ? INT8_MIN : -INFINITY;
    double sum = 0;

    for (int64_t i = 0; i < patch->taps; i++) {
        struct row x = row_at(&patch->call->in[0], tap_at(patch, i).x_offset);
        double value = row_load(&x, channel);
        largest = apply_real(FN_MAX, largest, value);
        sum += attrs->kind == POOL_LP ? pow(fabs(value), attrs->power) : value;
    }

    if (attrs->kind == POOL_MAX)
        return largest;
    if (attrs->kind == POOL_LP)
        return pow(sum, 1.0 / attrs->power);
    return sum / (double)(attrs->kind == POOL_AVERAGE ? patch->taps : patch->padded_taps);
}

void reference_pool(const struct call *call)
{
    const struct tensor *y = &call->out[0];

    struct walk walk;
    for (walk_along(&walk, y, 1, y->shape.rank - 1); walk.left > 0; walk_next(&walk)) {
        struct patch patch =
            patch_at(call, &call->attrs->pool.window, walk.rows - walk.left, false);
        for (int64_t c = 0; c < walk.length; c++)
            row_store(&walk.row[0], c, pool_channel(&patch, c));
    }
}
