/* select.h: builds the ops of kernels/select.h. */
#pragma once

#include "graph/ir/graph.h"

/* [rank,n]: the INT64 positions of x's elements that are not 0, where n is a late size. x has a
 * rank of at least 1. */
struct value *build_nonzero(struct graph *graph, struct value *x);

struct value *build_sort_rows(struct graph *graph, struct value *x);

/* The inputs are those of the op, and the last may be NULL. */
struct value *build_suppress_boxes(struct graph *graph, struct value *const inputs[5]);
