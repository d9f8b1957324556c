/* patches.h: tells the product where a block of pixels finds its terms in x.
 *
 * A pixel's patch is what its window covers: the left operand's row, if the conv were a matmul.
 * Most patches are read where they lie, as an address and a table of offsets that all of them
 * share. The others are gathered: those that reach into the padding, and all if x is gated or is
 * not FP32. */
#pragma once

#include "kernels/cpu/conv/layer.h"

/* The patches of a block take up to 480 KiB, and stay in L2 while the panels stream by. */
#define BLOCK_PIXELS 240
#define PART_DEPTH 512

/* Some filters of one group, for at most BLOCK_PIXELS consecutive pixels. */
struct conv_region {
    int64_t pixel, pixels;
    int64_t group, column, columns;
};

struct pixel_list {
    int64_t count;
    const float *x[BLOCK_PIXELS];
    float *y[BLOCK_PIXELS];
    const float *residual[BLOCK_PIXELS];
    int64_t offsets[PART_DEPTH];
};

struct patches {
    float gathered_terms[BLOCK_PIXELS * PART_DEPTH];
    float gate[PART_DEPTH];

    const struct conv_layer *layer;
    const struct conv_filters *filters;
    int64_t first_channel, gathered_stride;
    struct pixel_list in_place, gathered;

    /* The gathered pixels, as runs that each lie in one line. */
    int64_t run_count;
    struct patch_run {
        struct origin origin;
        int64_t pixels;
    } runs[BLOCK_PIXELS];
};

/* Starts an empty block, whose parts will be at most this deep. */
void patches_begin(struct patches *patches, const struct conv_layer *layer,
                   const struct conv_filters *filters, int64_t group, int64_t part_depth);

/* Adds pixels of one line, from `pixel` on. Their results have float rows, and so has the residual
 * unless it is absent. */
void patches_add(struct patches *patches, int64_t pixel, struct block y, struct block residual);

/* Makes both lists give the terms from k on. */
void patches_load_part(struct patches *patches, int64_t k, int64_t depth);
