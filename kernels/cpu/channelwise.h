/* channelwise.h: any window in which a channel of y folds the taps of that channel of x, for pool
 * and depthwise conv. A unit is a run of pixels of one line. */
#pragma once

#include "kernels/cpu/sliding.h"
#include "kernels/cpu/stream.h"

#define CHANNELWISE_PIXELS 256

/* What tells the ops apart. */
struct channelwise {
    struct sliding sliding;
    enum function function;
    const float *bias;                /* [channels], if it is FN_MUL */
    struct block weights;             /* [taps, channels], likewise */
    const struct pool_attrs *average; /* if the sums are to be divided */

    /* Optional: completes part of a run. Both have float rows, unless there is no residual. */
    void (*finish)(const struct share *share, struct block y, struct block residual);
};

struct workload channelwise_measure(const struct call *call, const struct window *window);
void channelwise_compute(const struct share *share, const struct channelwise *op);
