/* random.h: kernels/ops.h defines the op. */
#pragma once

#include "graph/ir/op.h"

extern const struct op op_random;

/* The two parameters have rank 0, and the result has their type. */
struct value *build_random(struct graph *graph, struct value *offset, struct value *scale,
                           const struct dims *shape, struct random_attrs attrs);
