/* passes.h: rewrites that turn what exporters write into what kernels run.
 *
 * A rule sees one node, whose inputs have been rewritten already, and returns a value that equals
 * the node's result, or NULL to keep it. Rules match by meaning: operands in either order,
 * constants in any shape, and never by a name. */
#pragma once

#include "graph/build.h"

/* Runs all the passes. Failures go to the graph. */
void graph_optimize(struct graph *graph);

/* The symbol of the inputs' and outputs' leading axis, if every position along it is proven to be
 * computed apart from the others; else NULL. The graph has been swept. */
const struct dim *graph_item_symbol(struct graph *graph);

/* `original` is the node as it was before its inputs were rewritten; only its values have
 * `readers`. */
typedef struct value *rule(struct graph *graph, const struct node *node,
                           const struct node *original);

rule rule_resolve_positions;
rule rule_fuse_gelu;
rule rule_fuse_layer_norm;
rule rule_fuse_attention;
rule rule_use_weights;
rule rule_fuse_bias;
rule rule_fuse_activation;
rule rule_fuse_residual;
rule rule_merge_projections;

/* For rules. */

static inline bool is_used_once(const struct value *value)
{
    return value->uses <= 1;
}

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
