#include "kernels/cpu/sliding.h"

struct sliding sliding_of(const struct call *call, const struct window *window)
{
    const struct tensor *x = &call->in[0];
    int missing = WINDOW_MAX_AXES - (x->shape.rank - 2);

    struct sliding sliding = {.x = x};
    for (int i = 0; i < missing; i++)
        sliding.axes[i] =
            (struct sliding_axis){.size = 1, .positions = 1, .taps = 1, .stride = 1, .dilation = 1};

    for (int i = 0; missing + i < WINDOW_MAX_AXES; i++) {
        const struct window_axis *along = &window->axes[i];
        sliding.axes[missing + i] = (struct sliding_axis){
            .size = x->shape.dims[1 + i],
            .positions = call->out[0].shape.dims[1 + i],
            .taps = along->taps,
            .stride = along->stride,
            .dilation = along->dilation,
            .padding = window_padding(window, i, x->shape.dims[1 + i]),
            .x_stride = x->strides[1 + i],
        };
    }
    return sliding;
}

struct origin sliding_origin(const struct sliding *sliding, int64_t pixel)
{
    struct origin origin;
    for (int axis = LINE_AXIS; axis >= 0; axis--) {
        const struct sliding_axis *along = &sliding->axes[axis];
        origin.at[axis] = pixel % along->positions * along->stride - along->padding.before;
        pixel /= along->positions;
    }
    origin.image = pixel;
    return origin;
}

struct origin sliding_tap(const struct sliding *sliding, struct origin origin, int64_t tap)
{
    for (int axis = LINE_AXIS; axis >= 0 && tap > 0; axis--) {
        const struct sliding_axis *along = &sliding->axes[axis];
        origin.at[axis] += tap % along->taps * along->dilation;
        tap /= along->taps;
    }
    return origin;
}
