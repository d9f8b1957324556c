/* source.h: the values of a graph that no node computes: constants and sizes. */
#pragma once

#include "graph/graph.h"

/* A dense constant, or any view of one. These retain the blob. */
struct value *graph_constant(struct graph *graph, enum dtype dtype, const struct shape *shape,
                             struct blob *blob);
struct value *graph_constant_view(struct graph *graph, enum dtype dtype, const struct view *view,
                                  struct blob *blob);

/* A constant of rank 0. */
struct value *graph_scalar(struct graph *graph, enum dtype dtype, double number);

/* An integer tensor with these elements, at most MAX_CONTENTS: a constant if they all are. */
struct value *graph_sizes(struct graph *graph, enum dtype dtype, const struct shape *shape,
                          const struct dim *const *elements);

/* One INT64 of rank 0. */
struct value *graph_size(struct graph *graph, const struct dim *size);

/* Keeps the sources that are used, and frees the constants that are not. */
void graph_sweep_sources(struct graph *graph);

/* A constant's bytes. */
struct tensor value_tensor(const struct value *constant);

/* Whether the value is a constant with one element, and if so, which. */
bool value_is_scalar(const struct value *value, double *number);

/* The number of elements of a value with constant dimensions, or else -1. */
int64_t value_elements(const struct value *value);
