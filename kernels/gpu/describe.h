/* describe.h: calls as tasks. This is arithmetic on shapes and strides, and touches no device. */
#pragma once

#include "kernels/gpu/formula.h"

/* Each fills in the whole task but for `first_block` and `summaries`. */
typedef void describe_function(struct gpu_task *task, const struct call *call);

describe_function describe_cast; /* elementwise, between two narrow floats */
describe_function describe_chain;
describe_function describe_conv;
describe_function describe_conv_transpose;
describe_function describe_copy; /* elementwise, as a gather with no indices */
describe_function describe_cumsum;
describe_function describe_depthwise_conv;
describe_function describe_elementwise; /* and range */
describe_function describe_embedding;
describe_function describe_function_as_chain;
describe_function describe_gather;
describe_function describe_gather_elements;
describe_function describe_gather_nd;
describe_function describe_layer_norm;
describe_function describe_outer_product;
describe_function describe_pool;
describe_function describe_product;
describe_function describe_reduce;
describe_function describe_softmax;

/* The second chooses the best program that takes all of a launch, and sets each `block_count`. */
describe_function describe_attention;
enum gpu_program share_attention(struct gpu_task *tasks, size_t count, bool has_mma);

/* Of a chain, or of an elementwise function as chain_of_one() has it. */
void describe_formula(struct gpu_task *task, const struct call *call,
                      const struct formula_match *match);
struct chain_attrs chain_of_one(enum function function);

/* The copy of one input of concat to its place, which starts at `before` along the axis. */
void describe_concat_part(struct gpu_task *task, const struct call *call, int input,
                          int64_t before);

/* Turns a product's task into the pointwise one that gives its output from its finished sums. */
void describe_epilogue(struct gpu_task *task, const struct gpu_operand *sums);
