/* late.h: sizes that are known only once some of the graph has run.
 *
 * An op whose result's size depends on data is built in three moves: an ordinary node counts,
 * build_late_size() turns that count into a dim, and further ordinary nodes take the dim as they
 * take any other. So no kernel allocates, and none knows of late sizes:
 *
 *     struct value *count = ...;                        a kernel's output, one integer
 *     const struct dim *n = build_late_size(graph, count, most);
 *     struct value *y = build_slice(graph, padded, 0, &dim_zero, n, 1);
 *
 * In place of the slice, a second node may be told `n` in its `shape`; see graph/ops/select.c.
 *
 * The node that reads the count starts a *segment* of the plan. When a batch comes to it, each of
 * its requests gets values for the new dims, is checked against the guards and the limits that
 * depend on them, and is given the memory that they size. A request that does not pass fails alone.
 * Segments are numbered in the order in which they are made, and a dim has the number of the last
 * one that it depends on. A graph with no late size is the one segment 0.
 *
 * Requests to a graph with late sizes share batches as any others do, but none is split. */
#pragma once

#include "graph/ir/graph.h"

/* A graph that a node calls. */
struct body {
    struct graph *graph;     /* until it is compiled */
    struct program *program; /* from then on */
    int first_input;         /* the node's input that is the first of the graph's */
};

/* The attributes of a node that starts a segment. They last as long as the contract. */
struct late {
    int segment;
    const struct dim **elements; /* if it resolves: a symbol for each element of its input */

    /* If it calls; see subgraph.h. */
    struct body bodies[2];
    int body_count;
    struct terminal *results; /* for each output. A size of this segment is a symbol of its own */
    const struct dim *trip;   /* if it loops: the symbol that counts from 0 */
    int carried_count;
    bool never_breaks; /* if it makes one trip, it makes all that its limit allows */
};

/* x, which is at most MAX_CONTENTS integers or truths, as a value with `contents`. Those are new
 * symbols unless it has some already. They may be any numbers, so guard them. */
struct value *build_resolve(struct graph *graph, struct value *x);

/* The size that `count` holds. Whoever computed it has kept it from 0 to `most`. */
const struct dim *build_late_size(struct graph *graph, struct value *count, const struct dim *most);

/* For the ops that start segments: zeroed attributes with the next segment's number. NULL if the
 * graph has failed. */
struct late *late_create(struct graph *graph);

/* A new size of that segment. */
const struct dim *late_size_symbol(struct graph *graph, int segment);

/* Their `follow`. */
int follow_none(struct dim_table *dims, const struct node *node, int input, int axis);
