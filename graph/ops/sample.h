/* sample.h: kernels/ops.h defines the ops. */
#pragma once

#include "graph/ir/op.h"

extern const struct op op_sample, op_roi_pool;

struct value *build_sample(struct graph *graph, struct value *x, struct value *points,
                           struct sample_attrs attrs);

/* `bins` is the result's height and width. */
struct value *build_roi_pool(struct graph *graph, struct value *x, struct value *boxes,
                             struct value *images, const struct dims *bins, struct roi_attrs attrs);
