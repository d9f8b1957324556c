/* classic.h: the ops of classic machine learning. kernels/classic.h defines them.
 *
 * Whoever adds one has built its tables, and has checked that its first input fits them. */
#pragma once

#include "graph/ir/op.h"
#include "kernels/classic.h"

struct value *build_bucketize(struct graph *graph, struct value *x, struct value *columns,
                              struct value *cuts);

/* The inputs are in the order of `enum tree_input`. */
struct value *build_tree_ensemble(struct graph *graph, struct value *const *inputs,
                                  int64_t target_count, struct tree_attrs attrs);

struct value *build_lookup(struct graph *graph, struct value *x, struct value *keys,
                           struct value *values);
struct value *build_count_ngrams(struct graph *graph, struct value *tokens, struct value *grams,
                                 int64_t width, int64_t most_spacing);

struct value *build_squared_distances(struct graph *graph, struct value *x, struct value *points);
struct value *build_score_pairs(struct graph *graph, struct value *x, struct value *coefficients,
                                struct value *starts);
struct value *build_couple_pairs(struct graph *graph, struct value *x, int64_t class_count);
