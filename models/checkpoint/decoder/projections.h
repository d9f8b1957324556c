/* projections.h: a decoder's products with its weights, and its tables.
 *
 * They use block matrices if the network has a store for them, and otherwise the layers that
 * embedders share, which any device can run. Names follow the network's prefix. */
#pragma once

#include "models/checkpoint/architecture.h"

#define MAX_PROJECTIONS 3

struct projection {
    const char *name;
    int64_t width; /* of its result */
};

/* Projections of one input. Neighbours with one type become one matrix, and so one step. */
struct projection_set {
    struct projection at[MAX_PROJECTIONS];
    size_t count;
    const char *fused; /* optional: the one tensor that holds them all, end to end */
    bool has_bias;
    bool is_transposed;
    bool keeps_type; /* under any precision */

    /* With `choices`, each is a matrix for every expert. They are stacked in one tensor, or else
     * their names follow `expert_prefix` and a number. */
    struct value *choices;
    int64_t expert_count;
    const char *expert_prefix;
};

/* Gives a result for each projection. */
void project(struct network *network, const struct projection_set *set, struct value *x,
             struct value **results);

/* Of a set of one. */
struct value *project_one(struct network *network, struct projection_set set, struct value *x);

/* Rows of a table, which has as many as the projection's width. */
struct value *look_up(struct network *network, struct projection table, int64_t columns,
                      struct value *indices);

/* The tensor NAME.PART as FP32, which must be of that length. */
struct value *load_vector(struct network *network, const char *name, const char *part,
                          int64_t length);
