/* fold.h: computes at load what does not depend on a request's data. */
#pragma once

#include "graph/ir/graph.h"

/* A constant or a tensor of sizes that equals the node's result, or NULL. A result that follows
 * from the elements of an input is not replaced, but gains `contents`. */
struct value *fold(struct graph *graph, struct node *node);

/* Charges work at load to the graph's allowance of memory and time, if it fits. */
bool fold_afford(struct graph *graph, int64_t elements, int64_t flops);
