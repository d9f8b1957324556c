/* forest.h: a tree ensemble as a file describes it, whichever op that is. */
#pragma once

#include "models/onnx/import.h"

/* Numbered as TreeEnsemble has them. */
enum tree_test {
    COMPARE_LESS_EQUAL,
    COMPARE_LESS,
    COMPARE_GREATER_EQUAL,
    COMPARE_GREATER,
    COMPARE_EQUAL,
    COMPARE_NOT_EQUAL,
    COMPARE_MEMBER,
};

/* A link is the index of a branch, or ~leaf, which is negative. */
struct tree_branch {
    int64_t feature;
    enum tree_test comparison;
    const double *values; /* one threshold, or any number of members */
    int64_t value_count;
    bool holds_for_nan;
    int32_t links[2]; /* for when it holds, and when it does not */
};

struct vote {
    int32_t leaf;
    int64_t target;
    double weight;
};

/* Of any one thing in a forest. Every index of the kernels' tables then fits in 32 bits. */
#define FOREST_MAX_COUNT (1 << 27)

struct forest {
    struct arena arena; /* for the lists, and for what is made of them */
    struct tree_branch *branches;
    int32_t *roots; /* links */
    struct vote *votes;
    int32_t branch_count, tree_count, vote_count, leaf_count;

    int64_t target_count;
    enum function combine; /* FN_ADD, FN_MIN or FN_MAX */
};

/* Zeroed room in the forest's arena. If that is NULL, the graph has failed. */
void *forest_alloc(struct graph *graph, struct forest *forest, int64_t count, size_t element_bytes);
#define FOREST_NEW(graph, forest, type, count) \
    ((type *)forest_alloc(graph, forest, count, sizeof(type)))

/* The combined votes for each row of x, which is a matrix of FP32 or FP64. The links and the leaves
 * of the votes must be in range. This refuses whatever else is wrong, such as a cycle. Branches may
 * share what they link to. */
struct value *build_forest(struct graph *graph, struct forest *forest, struct value *x);
