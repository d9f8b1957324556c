/* determinant.h: kernels/ops.h defines the op. */
#pragma once

#include "graph/ir/op.h"

extern const struct op op_determinant;

struct value *build_determinant(struct graph *graph, struct value *x);
