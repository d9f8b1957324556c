/* axes.h: axes that a request names, as it may where an op takes them as an input.
 *
 * Such an axis is a dim. The rank is known all the same, so each size of a result is a choice among
 * sizes. Where the axes are constants, every choice is made at load. */
#pragma once

#include "models/onnx/import.h"

/* An axis that may count from the end, counted from 0. */
const struct dim *chosen_axis(struct import *import, const struct dim *axis, int rank);

/* 1 or 0 */
const struct dim *is_axis(struct dim_table *dims, const struct dim *axis, int which);

/* The shape with another size along the axis. */
struct dims resized_along(struct dim_table *dims, struct dims shape, const struct dim *axis,
                          const struct dim *size);

/* x with its first `rank` axes as three: all before the axis, the axis, and all after it. */
struct value *around_axis(struct graph *graph, struct value *x, const struct dim *axis, int rank);
