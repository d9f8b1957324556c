/* blocks.h: the ops that read a block matrix. kernels/ops.h defines them. */
#pragma once

#include "graph/ir/op.h"

extern const struct op op_block_linear, op_block_experts, op_block_gather;

/* A matrix as a graph has it. */
struct block_weight {
    struct block_matrix matrix;
    struct value *bytes;
};

struct value *build_block_linear(struct graph *graph, struct value *x, struct block_weight weight,
                                 struct value *bias);
struct value *build_block_experts(struct graph *graph, struct value *x, struct block_weight weights,
                                  struct value *choices);
struct value *build_block_gather(struct graph *graph, struct block_weight table,
                                 struct value *indices);

/* How many weights one token is multiplied with. 0 unless the node is one of the two products. */
int64_t block_weights_per_token(const struct node *node);
