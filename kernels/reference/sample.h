/* sample.h: the parts of the ops sample and roi_pool, for a driver that spreads them over threads.
 *
 * A pixel of y, with all its channels, is computed apart from the others. */
#pragma once

#include "kernels/kernel.h"

/* Computes y's pixels [begin, end), in row-major order. */
void sample_pixels(const struct call *call, int64_t begin, int64_t end);

/* Likewise. It raises no fault, and gives zeros for a bad box. */
void roi_pool_pixels(const struct call *call, int64_t begin, int64_t end);

/* About the most taps that a bin of any box folds. */
double roi_pool_most_taps(const struct call *call);

/* Raises the fault of the first bad box. */
void roi_pool_check(const struct call *call);

static inline int64_t count_pixels(const struct tensor *y)
{
    return shape_elements(&y->shape) / y->shape.dims[y->shape.rank - 1];
}
