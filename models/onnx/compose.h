/* compose.h: the small pieces from which importers build ONNX's ops out of ours.
 *
 * Axes count from 0. Failures go to the graph, and every function is safe after one. */
#pragma once

#include "graph/ir/build.h"

/* Shapes */

/* A bit for each axis in [first, end). */
static inline unsigned axis_bits(int first, int end)
{
    return first >= 0 && first < end ? (1U << end) - (1U << first) : 0;
}

struct dims dims_filled(int rank, const struct dim *size);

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

/* What x holds at one position of an axis, without that axis. */
struct value *take_at(struct graph *graph, struct value *x, int axis, int64_t position);

enum repetition {
    REPEAT_WHOLE, /* a b a b */
    REPEAT_EACH,  /* a a b b */
};
struct value *repeat_axis(struct graph *graph, struct value *x, int axis, const struct dim *times,
                          enum repetition how);

/* Positions */

/* 0, 1, .. count - 1 */
struct value *count_up(struct graph *graph, enum dtype dtype, const struct dim *count);

/* The INT64 positions along one of x's axes, shaped to broadcast with x. */
struct value *positions_along(struct graph *graph, const struct value *x, int axis);

/* Indices that may not count from the end: a negative one becomes out of range for `size`. */
struct value *forbid_negative(struct graph *graph, struct value *indices, const struct dim *size);

/* Arithmetic */

/* function(x, number) */
struct value *with_number(struct graph *graph, enum function function, struct value *x,
                          double number);

struct value *scale_by(struct graph *graph, struct value *x, double factor);
struct value *clamp(struct graph *graph, struct value *x, double low, double high);
struct value *round_up(struct graph *graph, struct value *x);

/* x * sigmoid(alpha * x) */
struct value *swish_of(struct graph *graph, struct value *x, double alpha);

struct value *reduce_axes(struct graph *graph, struct value *x, enum reduction kind, unsigned axes);

/* a @ b, of floats or of integers. */
struct value *multiply_matrices(struct graph *graph, struct value *a, struct value *b);

/* a @ b, where a vector counts as one row on the left, and as one column on the right. */
struct value *multiply_as_numpy(struct graph *graph, struct value *a, struct value *b);

/* a + b, or a if b is NULL. */
struct value *add_optional(struct graph *graph, struct value *a, struct value *b);

/* x as FP32 if it is a narrower float, whose sums and squares would overflow or lose too much. */
struct value *widen(struct graph *graph, struct value *x);

/* Constants */

/* A constant with a copy of these elements. */
struct value *copy_numbers(struct graph *graph, enum dtype dtype, const void *numbers,
                           struct shape shape);
