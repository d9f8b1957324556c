/* layer.h: a call as the direct kernel sees it.
 *
 * A conv is one layer. A conv_transpose is several, its phases: the positions of y that are a
 * stride apart all meet the same taps, and those make a plain conv that never multiplies by a gap
 * in x. */
#pragma once

#include "kernels/cpu/conv/filters.h"
#include "kernels/cpu/sliding.h"

struct conv_layer {
    struct sliding sliding;
    struct tensor y, residual;
    const struct tensor *gate;

    /* Where a phase's taps lie among those of w, in row-major order. */
    bool is_phase;
    int64_t first_tap, tap_steps[WINDOW_MAX_AXES];
};

struct conv_layer layer_of_conv(const struct call *call);

int64_t layer_phase_count(const struct call *call);

/* The first phase has the most pixels. */
struct conv_layer layer_of_phase(const struct call *call, int64_t phase);

int64_t layer_pixels(const struct conv_layer *layer);
int64_t layer_taps(const struct conv_layer *layer);

/* The tap of w that is this one of the layer. */
int64_t layer_weight_tap(const struct conv_layer *layer, int64_t tap);
