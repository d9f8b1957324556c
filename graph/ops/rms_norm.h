/* rms_norm.h: kernels/ops.h defines the op. */
#pragma once

#include "graph/ir/op.h"

extern const struct op op_rms_norm;

struct value *build_rms_norm(struct graph *graph, struct value *x, struct value *scale,
                             double epsilon);
