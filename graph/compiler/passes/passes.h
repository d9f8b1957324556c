/* passes.h: rewrites that turn what exporters write into what kernels run.
 *
 * A rule sees one node, whose inputs have been rewritten already, and returns a value that equals
 * the node's result, or NULL to keep it. Rules match by meaning: operands in either order,
 * constants in any shape, and never by a name. */
#pragma once

#include "graph/ir/build.h"

/* Runs all the passes but the next. Failures go to the graph, which is left swept. */
void graph_optimize(struct graph *graph);

/* The last passes: it brings the graph to its `precision`, and then joins embeddings, and
 * elementwise nodes. No rule or proof sees through those casts, or into what they have joined. */
void graph_finish(struct graph *graph);

/* The symbol of the inputs' and outputs' leading axis, if every position along it is proven to be
 * computed apart from the others; else NULL. The graph has been swept. */
const struct dim *graph_item_symbol(struct graph *graph);

/* An input [items, length] for which this is proven: where one of its rows is ones and then zeros,
 * that row's inputs may be cut off after the last one, and each output with no axis of size
 * `length` stays the same. Else NULL. The graph has been swept. */
const struct value *graph_padding_mask(struct graph *graph, const struct dim *item_symbol);

/* `original` is the node as it was before its inputs were rewritten; only its values have
 * `readers`. */
typedef struct value *rule(struct graph *graph, const struct node *node,
                           const struct node *original);

/* One pass over a swept graph, which tries the rules, up to a NULL, on each node in turn. */
void graph_rewrite(struct graph *graph, rule *const *rules);

rule rule_resolve_positions;
rule rule_fuse_gelu;
rule rule_fuse_layer_norm;
rule rule_fuse_attention;
rule rule_classify_mask;
rule rule_use_weights;
rule rule_fuse_quantized_matmul;
rule rule_fuse_quantized_steps;
rule rule_fuse_quantized_bias;
rule rule_fuse_bias;
rule rule_unflatten_rows;
rule rule_fuse_activation;
rule rule_fuse_residual;
rule rule_merge_projections;
rule rule_keep_channels_last;
rule rule_fold_padding;
rule rule_fold_channel_constants;
rule rule_fuse_conv_residual;
rule rule_fuse_conv_activation;
rule rule_fuse_conv_gate;
rule rule_fuse_embeddings;
rule rule_fuse_chain;

/* Adds a node like the draft, whose inputs may have changed their float type, in the precision of
 * the graph. Returns its first output. */
struct value *add_in_precision(struct graph *graph, struct node *draft,
                               const struct node *original);

/* For rules. */

/* What this pass has made of a value that `original` depends on. */
struct value *rewritten(struct value *value);

static inline bool is_used_once(const struct value *value)
{
    return value->uses <= 1;
}

static inline bool has_band(const struct attention_attrs *attrs)
{
    return attrs->causal != CAUSAL_NONE || attrs->window_left >= 0 || attrs->window_right >= 0;
}

/* The product that gives this value, if nothing else reads it and it has no activation yet. */
const struct node *open_product(const struct value *value);

/* Whether all that is stored with the constant, in its view or not, is within `bound` of 0. */
bool is_bounded_by(const struct value *constant, double bound);

/* Whether `number` is `expected` but for the rounding of that type. */
bool is_near(double number, double expected, enum dtype dtype);

/* Strips products with and quotients by a constant scalar, and returns their joint factor. */
double strip_factor(struct value **value);

/* If the value is x + a constant scalar, in either order: x, and the scalar. Else NULL. */
struct value *strip_addend(const struct value *value, double *addend);

/* Whether the value is x to this power, written with pow or with products. */
bool is_power(const struct value *value, const struct value *x, int power);

/* If `constant` holds one number for each position along the last axis of x, so that it spreads
 * over x's rows and no further: that constant as a vector. Else NULL. */
struct value *as_row_vector(struct graph *graph, struct value *constant, const struct value *x);
