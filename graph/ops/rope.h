/* rope.h: kernels/ops.h defines the op. */
#pragma once

#include "graph/ir/op.h"

extern const struct op op_rope;

struct value *build_rope(struct graph *graph, struct value *x, struct value *cosines,
                         struct value *sines, struct rope_attrs attrs);
