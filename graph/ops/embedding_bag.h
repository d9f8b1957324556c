/* embedding_bag.h: kernels/ops.h defines the op. */
#pragma once

#include "graph/ir/op.h"

extern const struct op op_embedding_bag;

/* The weights may be NULL. */
struct value *build_embedding_bag(struct graph *graph, struct value *table, struct value *indices,
                                  struct value *weights);
