/* norm_rows.h: the scratch memory of the kernels that normalize a whole row at a time. */
#pragma once

#include "kernels/cpu/stream.h"

#define MAX_NORM_WIDTH 16384

/* For the operands that do not lie as rows of floats already. */
struct norm_rows {
    float x[MAX_NORM_WIDTH], residual[MAX_NORM_WIDTH], scale[MAX_NORM_WIDTH], bias[MAX_NORM_WIDTH];
};
_Static_assert(sizeof(struct norm_rows) <= SCRATCH_BYTES, "the rows must fit");

static inline bool norm_rows_fit(int64_t width)
{
    return width != DYNAMIC && width <= MAX_NORM_WIDTH;
}
