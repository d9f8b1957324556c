/* positions.h: reads tensors as functions of their own indices. */
#pragma once

#include "graph/ir/build.h"

/* A stack of equal matrices that hold one number where low <= column - row <= high, and another
 * elsewhere. A bound may be NULL, for none. */
struct band {
    const struct dim *low, *high;
    double inside, outside;
};

/* If the value is INT64 and equals offset + sum(index[i] * stride[i]): that function, as a view. */
bool read_positions(struct graph *graph, const struct value *value, struct view *out);

/* Whether the value is a band: a comparison of positions, or a part of a constant. */
bool read_band(struct graph *graph, const struct value *value, struct band *out);
