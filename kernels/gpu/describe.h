/* describe.h: calls as tasks. This is arithmetic on shapes and strides, and touches no device. */
#pragma once

#include "kernels/gpu/task.h"

/* Each fills in the whole task but for `first_block`. */
typedef void describe_function(struct gpu_task *task, const struct call *call);

describe_function describe_attention;
describe_function describe_conv;
describe_function describe_conv_transpose;
describe_function describe_cumsum;
describe_function describe_depthwise_conv;
describe_function describe_elementwise; /* and chain and range */
describe_function describe_gather;
describe_function describe_gather_elements;
describe_function describe_gather_nd;
describe_function describe_layer_norm;
describe_function describe_outer_product;
describe_function describe_pool;
describe_function describe_product;
describe_function describe_reduce;
describe_function describe_softmax;

/* The elementwise copy of one input of concat to its place. */
void describe_concat_part(struct gpu_task *task, const struct call *call, int input);

/* Turns a product's task into the pointwise one that gives its output from its finished sums. */
void describe_epilogue(struct gpu_task *task, const struct gpu_operand *sums);
