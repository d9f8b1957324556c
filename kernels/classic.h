/* classic.h: what the ops of classic machine learning compute, in the notation of ops.h.
 *
 * Each op's first input holds rows that do not mix. Its other inputs are dense constants that the
 * server has built and checked, so kernels trust them. These ops run on the host. */
#pragma once

#include "kernels/kernel.h"
#include "kernels/reference/walk.h"

/* bucketize(x [..,F], columns [U,3], cuts [C]) -> bins [..,U] has no attributes. It says where the
 * features that trees test lie among their thresholds. After it, a test of any kind on a feature of
 * any type is one comparison of integers.
 *
 * x is FP32 or FP64, the cuts are FP64, and the rest are INT32. Each column is a `struct column`,
 * and its cuts ascend. A bin is BIN_OF_NAN, or bin_of_cut(i) for a number that equals the column's
 * cut i, or else the odd number between those of its neighbours. */
struct column {
    int32_t feature;
    int32_t first_cut, cut_count; /* at least 1 */
};

#define BIN_OF_NAN 0

static inline int32_t bin_of_cut(int32_t cut)
{
    return 2 * cut + 2;
}

/* The search has no branch that depends on the number, since none could be predicted. */
static inline int32_t bin_of(double number, const double *cuts, int32_t count)
{
    int32_t cut = 0;
    for (int32_t left = count; left > 1; left -= left / 2)
        cut += cuts[cut + left / 2] <= number ? left / 2 : 0;

    int32_t bin = bin_of_cut(cut) + (number > cuts[cut]) - (number < cuts[cut]);
    return number == number ? bin : BIN_OF_NAN;
}

/* tree_ensemble(bins [..,U], nodes [N,4], depths [T], starts [L+1], targets [V], weights [V])
 *     -> y [..,K]
 *
 * Each node is a `struct tree_node`. Tree t begins at node t, and reaches a leaf within depths[t]
 * steps. Leaf l casts the votes from starts[l] to starts[l + 1], at least one, and a vote combines
 * its weight with y[target]. A sum is rounded to y's type after each vote, in the order of the
 * trees: where classes tie, that rounding picks the label. A minimum or maximum of no votes is 0,
 * and skips weights that are NaN.
 *
 * y and the weights are both FP32 or both FP64, the nodes are UINT32, and the rest are INT32. */
struct tree_node {
    uint32_t column;
    uint32_t low, span; /* the test holds for the bins from low to low + span */
    uint32_t next;      /* the node to go to if it holds; if not, the one after that */
};

/* A leaf has this span and leads to itself, so that a walk may go on past it. Its `low` is l. */
#define SPAN_OF_LEAF UINT32_MAX

static inline uint32_t tree_step(const struct tree_node *node, uint32_t bin)
{
    return node->next + (bin - node->low > node->span);
}

enum tree_input {
    TREE_BINS,
    TREE_NODES,
    TREE_DEPTHS,
    TREE_STARTS,
    TREE_TARGETS,
    TREE_WEIGHTS,
};

/* lookup(x, keys [N], values [N or N+1]) -> y has no attributes. y has x's shape, and for each of
 * its elements the value of the equal key, or else the last value. If there are only N, an element
 * that is no key faults. The values have any type. The keys are INT64 for integers, FP64 for floats
 * or else BYTES, and ascend by compare_keys().
 *
 * That compares two elements of such a type. NaN equals NaN. */
int compare_keys(enum dtype dtype, const void *a, const void *b);

/* count_ngrams(tokens [..,C], grams [G,L+1]) -> y [..,V] counts in FP32. A row of `grams` has the
 * tokens of an n-gram, then NO_TOKEN up to L, and then the place in y that counts it. The rows
 * ascend. An n-gram counts wherever its tokens stand evenly spaced, at most `most_spacing` apart.
 * Tokens are INT32, and a negative one is part of no n-gram. */
#define NO_TOKEN (-1)
#define NGRAM_MAX_LENGTH 64

/* Compares the first `length` tokens of two n-grams. */
int compare_grams(const int32_t *a, const int32_t *b, int64_t length);

/* squared_distances(x [..,F], points [F,V]) -> y [..,V] has no attributes: y[v] is the sum of
 * (x[f] - points[f,v])^2. All are FP32. Spelled as products, it would lose its digits wherever the
 * features are large beside their differences.
 *
 * score_pairs(x [..,V], coefficients [K-1,V], starts [K+1]) -> y [..,K*(K-1)/2] has none either.
 * The support vectors of class i begin at starts[i], an INT64, and the rest are FP32. For each pair
 * of classes i < j, in order, y adds up x times row j - 1 over the vectors of i, and x times row i
 * over those of j. The two halves nearly cancel, so sums in f32 would not do.
 *
 * couple_pairs(x [..,K*(K-1)/2]) -> y [..,K] is likewise. For each pair, x is the probability of i
 * given that it is one of the two. y is that of each class, by the second method of Wu, Lin and
 * Weng (2004), stopped as early as LIBSVM stops. */
static inline int64_t pair_index(int64_t i, int64_t j, int64_t classes)
{
    return i * (2 * classes - i - 1) / 2 + j - i - 1;
}

/* Starts a walk over the rows of y and of the first input, in that order. */
static inline void walk_rows(struct walk *walk, const struct call *call)
{
    struct tensor views[] = {call->out[0], call->in[0]};
    walk_along(walk, views, 2, views[0].shape.rank - 1);
}

/* For tree_ensemble: what comes before the votes, a leaf's votes, and what comes after them. */
void tally_begin(const struct call *call, const struct row *y, int64_t length);
void tally_leaf(const struct call *call, const struct row *y, uint32_t leaf);
void tally_end(const struct call *call, const struct row *y, int64_t length);
