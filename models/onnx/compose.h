/* compose.h: the small pieces from which importers build ONNX's ops out of ours.
 *
 * Axes count from 0. Failures go to the graph, and every function is safe after one. */
#pragma once

#include "graph/build.h"

/* Shapes */

/* A bit for each axis in [first, end). */
static inline unsigned axis_bits(int first, int end)
{
    return first >= 0 && first < end ? (1U << end) - (1U << first) : 0;
}

/* x without the axes whose bits are set, all of size 1. */
struct value *drop_axes(struct graph *graph, struct value *x, unsigned axes);

/* x with a new axis of size 1 at that place. */
struct value *insert_axis(struct graph *graph, struct value *x, int axis);

/* x with one axis moved, and the others in their order. */
struct value *move_axis(struct graph *graph, struct value *x, int from, int to);

/* x with one axis as two. One of the sizes is NULL, and is whatever is left. */
struct value *split_axis(struct graph *graph, struct value *x, int axis, const struct dim *outer,
                         const struct dim *inner);

/* x with the axes in [first, end) as one. */
struct value *join_axes(struct graph *graph, struct value *x, int first, int end);

/* x as a matrix whose rows start at `axis`. */
struct value *flatten_at(struct graph *graph, struct value *x, int axis);

/* x with axes of size 1 after its own, so that it broadcasts from `axis` on in that rank. */
struct value *align_at(struct graph *graph, struct value *x, int axis, int rank);

/* Arithmetic */

/* function(x, number) */
struct value *with_number(struct graph *graph, enum function function, struct value *x,
                          double number);

struct value *scale_by(struct graph *graph, struct value *x, double factor);

/* a + b, or a if b is NULL. */
struct value *add_optional(struct graph *graph, struct value *a, struct value *b);

/* x as FP32 if it is a narrower float, whose sums and squares would overflow or lose too much. */
struct value *widen(struct graph *graph, struct value *x);
