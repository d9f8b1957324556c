/* subgraph.h: graphs that a node calls: the branches of an If, and the body of a loop.
 *
 * A subgraph is built, optimized and compiled as any graph is, and once. It shares the dims of the
 * graph around it, so a shape means the same in both. But its guards hold only when it is called,
 * and what it computes from late sizes of its own is late for its caller too.
 *
 * The requests of a batch that take one branch, or that go round a loop once more, are one batch of
 * the subgraph. */
#pragma once

#include "graph/ir/late.h"

/* An empty graph, which `outer` owns. If that has failed, the result is `outer` itself, in which
 * building goes on harmlessly. */
struct graph *subgraph_create(struct graph *outer);

/* Destroys the subgraph that was made last, which no node calls. */
void subgraph_discard(struct graph *graph);

/* A value of `home`, which is this graph or one around it, as a value of this graph. */
struct value *subgraph_capture(struct graph *graph, struct graph *home, struct value *value);

/* Whether the graph around knows the dim too. */
static inline bool subgraph_shares(const struct graph *graph, const struct dim *dim)
{
    return dim->segment < graph->first_segment;
}

/* Makes a failure of the subgraph that of the graph around it. Returns whether there was none. */
bool subgraph_is_ok(struct graph *graph);

/* Runs one of two subgraphs, whose outputs must agree in number, types and ranks. `results` gets a
 * value for each. */
void build_if(struct graph *graph, struct value *condition, struct graph *then,
              struct graph *otherwise, struct value **results);

/* A loop's body starts with its carried values, before it captures any: each is `initial` in the
 * first trip, and then the body's output of the same number. The first is a BOOL of rank 0, and the
 * loop goes on while that is true. Bit i of `varying_axes`: axis i may change its size. */
struct value *loop_carry(struct graph *body, struct value *initial, unsigned varying_axes);

/* The number of the trip, from 0. */
const struct dim *loop_trip(const struct graph *body);

/* Runs the body at most `limit` times. `results` gets a value for each of its outputs: a carried
 * one as it is in the end, and any further one as those of all trips, joined along their first
 * axis. */
void build_loop(struct graph *graph, struct value *limit, struct graph *body,
                struct value **results);
