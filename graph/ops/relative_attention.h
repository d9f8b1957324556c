/* relative_attention.h: kernels/ops.h defines the op. */
#pragma once

#include "graph/ir/op.h"

extern const struct op op_relative_attention;

/* What the distance between a query and a key adds to their score. Either table may be NULL. */
struct distance_tables {
    struct value *rows, *keys, *queries;
};

struct value *build_relative_attention(struct graph *graph, struct value *const qkv[3],
                                       struct distance_tables tables, double scale);
