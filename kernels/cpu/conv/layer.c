#include "kernels/cpu/conv/layer.h"

struct conv_layer layer_of_conv(const struct call *call)
{
    return (struct conv_layer){
        .sliding = sliding_of(call, &call->attrs->conv.window),
        .y = call->out[0],
        .residual = *call_input(call, CONV_RESIDUAL),
        .gate = call_input(call, CONV_GATE),
    };
}

static int64_t phases_along(const struct sliding_axis *along)
{
    return MIN(along->stride, along->positions);
}

int64_t layer_phase_count(const struct call *call)
{
    struct sliding sliding = sliding_of(call, &call->attrs->conv.window);
    int64_t count = 1;
    for (int axis = 0; axis < WINDOW_MAX_AXES; axis++)
        count *= phases_along(&sliding.axes[axis]);
    return count;
}

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

static void keep_every(struct tensor *view, int axis, int64_t first, int64_t step)
{
    if (!tensor_is_present(view))
        return;

    view->data = row_address(&(struct row){view->data, view->dtype, 0, view->strides[axis]}, first);
    view->shape.dims[axis] = DIV_CEIL(view->shape.dims[axis] - first, step);
    view->strides[axis] *= step;
}

/* Tap t reaches position p of y from (p + before - t * dilation) / stride of x, if that is whole.
 * Such taps are evenly spaced, and each reads x further back than the one before. */
static void keep_phase(struct conv_layer *layer, int axis, int64_t phase, int64_t tap_stride)
{
    struct sliding_axis *along = &layer->sliding.axes[axis];
    int64_t stride = along->stride;
    int64_t reach = phase + along->padding.before;
    int64_t tap_step = stride / common_divisor(stride, along->dilation);

    int64_t tap = 0;
    while (tap < along->taps && (reach - tap * along->dilation) % stride != 0)
        tap++;
    layer->first_tap += tap * tap_stride;
    layer->tap_steps[axis] = tap_step * tap_stride;

    along->positions = DIV_CEIL(along->positions - phase, stride);
    along->taps = DIV_CEIL(along->taps - tap, tap_step);
    along->padding.before = -(reach - tap * along->dilation) / stride;
    along->dilation = -along->dilation * tap_step / stride;
    along->stride = 1;

    int tensor_axis = axis - LINE_AXIS + layer->y.shape.rank - 2;
    if (tensor_axis > 0) {
        keep_every(&layer->y, tensor_axis, phase, stride);
        keep_every(&layer->residual, tensor_axis, phase, stride);
    }
}

struct conv_layer layer_of_phase(const struct call *call, int64_t phase)
{
    struct conv_layer layer = layer_of_conv(call);
    layer.is_phase = true;

    int64_t tap_stride = 1;
    for (int axis = LINE_AXIS; axis >= 0; axis--) {
        struct sliding_axis whole = layer.sliding.axes[axis];
        keep_phase(&layer, axis, phase % phases_along(&whole), tap_stride);
        phase /= phases_along(&whole);
        tap_stride *= whole.taps;
    }
    return layer;
}

int64_t layer_pixels(const struct conv_layer *layer)
{
    const struct sliding_axis *axes = layer->sliding.axes;
    return layer->y.shape.dims[0] * axes[0].positions * axes[1].positions * axes[2].positions;
}

int64_t layer_taps(const struct conv_layer *layer)
{
    const struct sliding_axis *axes = layer->sliding.axes;
    return axes[0].taps * axes[1].taps * axes[2].taps;
}

int64_t layer_weight_tap(const struct conv_layer *layer, int64_t tap)
{
    if (!layer->is_phase)
        return tap;

    int64_t result = layer->first_tap;
    for (int axis = LINE_AXIS; axis >= 0; axis--) {
        result += tap % layer->sliding.axes[axis].taps * layer->tap_steps[axis];
        tap /= layer->sliding.axes[axis].taps;
    }
    return result;
}
