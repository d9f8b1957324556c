/* bit_cast.h: kernels/ops.h defines the op. */
#pragma once

#include "graph/ir/op.h"

extern const struct op op_bit_cast;

struct value *build_bit_cast(struct graph *graph, struct value *x, enum dtype dtype);
