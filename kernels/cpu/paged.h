/* paged.h: what the driver of paged_attention gives to its micro-kernels. */
#pragma once

#include "base/dtype.h"
#include "base/macros.h"
#include "kernels/ops.h"

/* How many strands a sequence's pages are dealt into; paged_attention.c says why. */
#define MAX_STRANDS 8

/* An online softmax over some of the keys, for each of several rows of queries. */
struct page_sums {
    float *largest; /* [rows]: the highest score so far */
    float *total;   /* [rows]: the sum of exp(score - largest), and so 0 before any key */
    float *sums;    /* [rows, padded_width(D)]: the weighted values, at the end of each row */
};

/* Values are weighed PAGE_TOKENS columns at a time. Where those do not divide D, the first columns
 * come from before the value, which is still in the page, and are never used. */
static inline int64_t padded_width(int64_t head_size)
{
    return ROUND_UP(head_size, PAGE_TOKENS);
}

/* Takes places [begin, end) of one head of a page into the sums. There is at least one. */
struct page_visit {
    const void *page;
    const void *next; /* as many bytes, to fetch into the cache meanwhile */
    enum dtype dtype;
    int64_t head_size, begin, end;

    int64_t rows;
    const float *scaled_queries; /* [rows, D] */
    struct page_sums state;
    float *weights, *corrections; /* scratch: [rows, PAGE_TOKENS] and [rows] */
    bool is_biased; /* a score starts from what those hold: its weight times its row's correction */
};
