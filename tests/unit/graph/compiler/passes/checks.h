/* checks.h: what tests assert of a pass, on graphs that are written as notation.h describes. */
#pragma once

#include "graph/compiler/passes/passes.h"
#include "tests/unit/harness.h"

/* How far two results may be apart: by this share, or near 0 by this much. */
#define F32_TOLERANCE 1e-5

/* Asserts that a pass of this rule alone gives a graph that is printed as `after`, but for white
 * space, and that computes the same numbers. */
void assert_rewrites(rule *tested, const char *before, const char *after);

/* The same for a function that runs whole passes. */
void assert_passes_give(void (*run)(struct graph *graph), const char *before, const char *after,
                        double tolerance);

/* Asserts that the rule leaves the graph as it is. */
void assert_keeps(rule *tested, const char *text);

/* A request for a graph. Its numbers depend only on their input and their indices, so a smaller
 * request is a part of a larger one. Floats are from -1 to 1, integers from 0 to 2, and an input
 * named `mask` is 1 at the first MASK_ONES positions of its last axis and then 0. */
#define MASK_ONES 3
struct sample {
    int64_t batch, length; /* the sizes of these symbols; any other is 7 */
    int64_t first_item;    /* added to the index along `batch` */
};

/* The elements of all outputs, one after another. */
struct numbers {
    size_t count;
    double at[1024];
};

/* Computes the graph as it stands, with the reference kernels, and destroys it. */
struct numbers evaluate(struct graph *graph, struct sample sample);

/* Whether `part` equals the numbers of `whole` from `start` on, but for FP32's rounding. */
bool is_part_of(const struct numbers *part, const struct numbers *whole, size_t start);
