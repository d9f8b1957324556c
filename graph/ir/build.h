/* build.h: one function for each op, to add it to a graph. kernels/ops.h defines the ops.
 *
 * Axes count from 0. An optional input may be NULL. Failures go to the graph. */
#pragma once

#include "graph/ir/op.h"
#include "graph/ir/source.h"

/* Views, which copy nothing. */

struct value *build_reshape(struct graph *graph, struct value *x, const struct dims *shape);

/* Axis i of the result is axis permutation[i] of x. */
struct value *build_transpose(struct graph *graph, struct value *x, const int *permutation);
struct value *build_swap_axes(struct graph *graph, struct value *x, int a, int b);

/* Broadcasts x and `shape` with each other. */
struct value *build_expand(struct graph *graph, struct value *x, const struct dims *shape);

/* The `count` positions from `start` on, `step` apart, which the caller has kept in range. */
struct value *build_slice(struct graph *graph, struct value *x, int axis, const struct dim *start,
                          const struct dim *count, int64_t step);

/* Elementwise */

struct value *build_unary(struct graph *graph, enum function function, struct value *x);
struct value *build_binary(struct graph *graph, enum function function, struct value *a,
                           struct value *b);
struct value *build_where(struct graph *graph, struct value *condition, struct value *then,
                          struct value *otherwise);
struct value *build_cast(struct graph *graph, struct value *x, enum dtype dtype);

/* `inputs` has CHAIN_MAX_INPUTS entries, of which the last may be NULL. */
struct value *build_chain(struct graph *graph, struct value *const *inputs,
                          const struct chain_attrs *attrs);

/* The node that computes the value, if it applies this function; else NULL. */
const struct node *value_function(const struct value *value, enum function function);

/* Moving data */

struct value *build_concat(struct graph *graph, struct value *const *parts, size_t count, int axis);

/* `op` is op_gather, op_gather_elements or op_gather_nd. */
struct value *build_gather(struct graph *graph, const struct op *op, struct value *data,
                           struct value *indices, int axis);

/* `op` is op_scatter_elements or op_scatter_nd. */
struct value *build_scatter(struct graph *graph, const struct op *op, struct value *data,
                            struct value *indices, struct value *updates,
                            struct scatter_attrs attrs);

/* x within a tensor of `shape`, from position `before` on. What does not fit is cut off. */
struct value *build_pad(struct graph *graph, struct value *x, enum pad_mode mode,
                        struct value *fill, const struct dims *before, const struct dims *shape);

struct value *build_range(struct graph *graph, struct value *start, struct value *step,
                          const struct dim *count);

/* Arithmetic */

/* `op` is op_matmul or op_linear. */
struct value *build_product(struct graph *graph, const struct op *op, struct value *a,
                            struct value *b, struct value *bias, enum function activation);

struct value *build_integer_matmul(struct graph *graph, struct value *a, struct value *b,
                                   struct value *a_zero, struct value *b_zero);

/* `op` is op_conv or op_conv_transpose. */
struct value *build_conv(struct graph *graph, const struct op *op, struct value *x, struct value *w,
                         struct value *bias, struct value *residual,
                         const struct conv_attrs *attrs);
struct value *build_pool(struct graph *graph, struct value *x, const struct pool_attrs *attrs);

struct value *build_reduce(struct graph *graph, struct value *x, struct reduce_attrs attrs);
struct value *build_cumsum(struct graph *graph, struct value *x, struct cumsum_attrs attrs);
struct value *build_top_k(struct graph *graph, struct value *x, const struct dim *count,
                          struct top_k_attrs attrs);
struct value *build_softmax(struct graph *graph, struct value *x, int axis);
struct value *build_log_softmax(struct graph *graph, struct value *x, int axis);
struct value *build_layer_norm(struct graph *graph, struct value *x, struct value *scale,
                               struct value *bias, struct value *residual, double epsilon);

/* Of operands that are known to fit: it only stands for nodes that have been checked. */
struct value *build_embedding(struct graph *graph, struct value *table, struct value *indices,
                              struct value *addend, struct value *affine, double epsilon);

/* A node's `optional_outputs` for attention, which are its out[1] and out[2]. */
#define ATTENTION_LSE (1U << 1)
#define ATTENTION_DROPOUT_MASK (1U << 2)

/* The attributes with which every key is visible, but for the scale. */
#define ATTENTION_OVER_ALL ((struct attention_attrs){.window_left = -1, .window_right = -1})

/* With only `out`. */
struct value *build_attention(struct graph *graph, struct value *q, struct value *k,
                              struct value *v, struct value *bias, struct attention_attrs attrs);
