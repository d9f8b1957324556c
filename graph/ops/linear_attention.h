/* linear_attention.h: kernels/linear_attention.h defines the op. */
#pragma once

#include "graph/ir/op.h"

extern const struct op op_linear_attention;

struct linear_heads {
    struct value *q, *k, *v, *state;
    struct value *decay, *rate; /* may be NULL */
};

/* The result's producer has the new state as its second output. */
struct value *build_linear_attention(struct graph *graph, const struct linear_heads *heads);
