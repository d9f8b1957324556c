/* source.h: the values of a graph that no node computes: constants and sizes. */
#pragma once

#include "graph/ir/graph.h"

/* A dense constant, or any view of one. These and the next retain the blob. */
struct value *graph_constant(struct graph *graph, enum dtype dtype, const struct shape *shape,
                             struct blob *blob);
struct value *graph_constant_view(struct graph *graph, enum dtype dtype, const struct view *view,
                                  struct blob *blob);

/* Another view of a constant's bytes. */
struct value *graph_view_of(struct graph *graph, const struct value *constant,
                            const struct view *view);

/* A constant that is stored in FP16 or BF16, as a value of that type or of FP32. Nothing is copied:
 * widening is exact, so it can wait for the kernel that reads the element. */
struct value *graph_retyped(struct graph *graph, const struct value *constant, enum dtype dtype);

/* Has a constant stored in its own type from now on. Other values are left alone. */
void graph_widen(struct graph *graph, struct value *value);

/* Does that to each constant, but for those whose readers all widen it themselves. Only the host's
 * kernels do. The graph must have been swept. */
void graph_widen_constants(struct graph *graph, bool is_only_on_host);

/* For a rule that has replaced a reader of the value by one of a copy. If it is a constant with no
 * other reader, frees it now, so that a pass does not hold every weight twice until it ends. */
void value_discard(struct value *value);

/* A constant of rank 0. */
struct value *graph_scalar(struct graph *graph, enum dtype dtype, double number);

/* An integer tensor with these elements, at most MAX_CONTENTS: a constant if they all are. */
struct value *graph_sizes(struct graph *graph, enum dtype dtype, const struct shape *shape,
                          const struct dim *const *elements);

/* One INT64 of rank 0. */
struct value *graph_size(struct graph *graph, const struct dim *size);

/* Keeps the sources that are used, and frees the constants that are not. */
void graph_sweep_sources(struct graph *graph);

/* A constant's bytes, in the type that they are stored in. */
struct tensor value_tensor(const struct value *constant);

/* How many elements a constant's blob holds, in its view or not. */
int64_t value_stored_elements(const struct value *constant);

/* Whether the value is a constant with one element, and if so, which. */
bool value_is_scalar(const struct value *value, double *number);

/* The number of elements of a value with constant dimensions, or else -1. */
int64_t value_elements(const struct value *value);
