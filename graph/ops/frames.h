/* frames.h: a view of the frames, overlapping or not, that a signal is cut into. */
#pragma once

#include "graph/ir/op.h"

extern const struct op op_frames;

/* x with `axis` as two: the whole frames that start `step` apart, and their `length` positions. */
struct value *build_frames(struct graph *graph, struct value *x, int axis, const struct dim *length,
                           const struct dim *step);
