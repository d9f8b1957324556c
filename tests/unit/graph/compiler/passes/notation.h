/* notation.h: small graphs as text, for tests.
 *
 *     input x FP32[batch,4];              a name in a shape is a symbol
 *     constant w FP32[4,3];               of random numbers
 *     p = softmax(matmul(x, w), axis=1);
 *     y = add(p, 1.0);                    what nothing reads is an output
 *
 * Ops and their operands are those of kernels/ops.h, and an elementwise op goes by its function's
 * name. `_` is an absent operand. 1.0 is FP32, 1 is INT64, and so are the list [0,1] and a symbol.
 * The table in notation.c lists the attributes. Shapes may hold products and sums, as in
 * [batch*length,width+2].
 *
 * A printed graph has no declarations. It has a statement for each output and for each value that
 * is read twice. A constant that a pass has made appears as its type, such as FP32[2,4]. */
#pragma once

#include "graph/ir/build.h"

/* Returns the graph, swept. A mistake in the text fails the test. */
struct graph *graph_from_text(const char *text);

/* The caller frees the text. */
char *graph_to_text(struct graph *graph);
