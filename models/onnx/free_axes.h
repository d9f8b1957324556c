/* free_axes.h: decides which of the inputs' dynamic axes are one size.
 *
 * A name proves nothing: some exporters call every axis the same, and ONNX Runtime compares none.
 * But fusion and batching need to know that a mask is as long as its tokens. So each axis starts
 * with a symbol of its own, and two of one name are tied once a build of the graph lines them up.
 * Neither choice changes a result: a tie can only refuse a request, and its lack only cost speed.
 */
#pragma once

#include "graph/ir/graph.h"
#include "models/onnx/names.h"

struct free_axes {
    struct free_axis *all; /* in the file's order */
    size_t count;
    size_t next; /* that free_axes_next_shape() comes to */
};

/* Finds those of the graph's inputs that are not weights. */
MUST_CHECK enum status free_axes_init(struct free_axes *axes, const struct names *names,
                                      struct arena *arena, struct error *err);

/* Gives them their symbols, which must be the first dims of a new graph. */
void free_axes_start_build(struct free_axes *axes, struct graph *graph);

/* The shape of each such input in turn. Its rank is at most MAX_RANK. */
struct dims free_axes_next_shape(struct free_axes *axes, struct graph *graph,
                                 const Onnx__Shape *declared);

/* Both return whether they tied any, and the graph must be built again. The first ties the
 * namesakes that a build has lined up, whether or not that succeeded. */
bool free_axes_tie_aligned(struct free_axes *axes, struct graph *graph);
bool free_axes_tie_all(struct free_axes *axes);
