/* strings.h: constants of BYTES, and the ops on strings, which kernels/strings/strings.h defines.
 */
#pragma once

#include "base/text.h"
#include "graph/ir/op.h"

/* A constant with copies of these strings. They last as long as the program, so that
 * folding may move them from one blob to another. */
struct value *graph_strings(struct graph *graph, const struct text *strings,
                            const struct shape *shape);
struct value *graph_string(struct graph *graph, struct text string); /* of rank 0 */

/* For any function but STRING_PARSE. `b` may be NULL. */
struct value *build_map_strings(struct graph *graph, struct string_attrs attrs, struct value *a,
                                struct value *b);

/* Between BYTES and a number type, either way. */
struct value *build_string_cast(struct graph *graph, struct value *x, enum dtype dtype);

/* x as an output: any strings are copied, since a reply may outlast its model. That also holds them
 * to the limit on outputs, however often one is repeated. */
struct value *build_own_strings(struct graph *graph, struct value *x);

struct string_lists {
    struct value *lists, *lengths;
};
struct string_lists build_split_strings(struct graph *graph, struct value *x,
                                        struct value *patterns, struct split_attrs attrs);
struct value *build_spread_lists(struct graph *graph, struct value *lists, struct value *fill,
                                 const struct dim *width);
