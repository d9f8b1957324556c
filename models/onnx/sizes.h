/* sizes.h: follows sizes that a file passes through floats.
 *
 * TensorFlow's exports cast a shape to floats and back, and PyTorch's compute floor(height * 0.5).
 * Floats hold such numbers exactly, so the same arithmetic on integers gives the same sizes. */
#pragma once

#include "graph/ir/build.h"

/* A value with `contents` that holds the same whole numbers as this one, or NULL if there is none.
 * Adds guards that keep the numbers small enough to be exact. */
struct value *as_sizes(struct graph *graph, struct value *value);

/* The same for any few integers. What does not follow from constants, shapes and inputs becomes
 * late sizes. NULL if the graph has failed. */
const struct value *resolve_sizes(struct graph *graph, struct value *value);

/* [1]: the product of a value's `contents`, which remains a size. */
struct value *multiply_sizes(struct graph *graph, const struct value *x);
