/* at_load.h: arithmetic on weights that a loader does once, and that is too much for the reference
 * kernels, by which the compiler folds constants. It runs on the calling thread. */
#pragma once

#include "kernels/device.h"

/* y [rows,columns] = x [rows,depth] @ transpose(weight [columns,depth]) + bias [columns]. All are
 * dense, and the bias may be NULL. */
struct dense_product {
    float *y;
    const float *x, *weight, *bias;
    int64_t rows, columns, depth;
};

MUST_CHECK enum status cpu_multiply_at_load(const struct device *cpu,
                                            const struct dense_product *product, struct error *err);
