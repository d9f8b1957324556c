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

/* A list of them, in its order. If it is not given: the first `count` axes. */
struct integers chosen_axes(struct import *import, struct integers list, int count, int rank);

bool axes_are_fixed(const struct integers *axes);

/* For one axis of the operand: the number that stands at its place in the list, or `fallback`. */
const struct dim *number_for_axis(struct dim_table *dims, const struct integers *axes, int which,
                                  const struct dim *const *numbers, const struct dim *fallback);

/* 1 or 0 */
const struct dim *is_listed(struct dim_table *dims, const struct integers *axes, int which);

/* x without the listed axes, which have size 1, and x with new ones of size 1 at those places. */
struct value *drop_listed(struct graph *graph, struct value *x, const struct integers *axes);
struct value *insert_listed(struct graph *graph, struct value *x, const struct integers *axes);

/* The shape with another size along the axis. */
struct dims resized_along(struct dim_table *dims, struct dims shape, const struct dim *axis,
                          const struct dim *size);

/* x with its first `rank` axes as three: all before the axis, the axis, and all after it. */
struct value *around_axis(struct graph *graph, struct value *x, const struct dim *axis, int rank);
