/* conv_isa.h: the micro-kernels of convolutions, under the rules of kernels/cpu/isa.h.
 *
 * Images are channels-last, and a vector holds consecutive channels of one pixel. The micro-kernels
 * find pixels through lists of addresses, so they know nothing of lines, strides or padding. */
#pragma once

#include "kernels/cpu/isa.h"

#define MAX_CONV_PANEL_COLUMNS 64

/* What follows a sum and its bias. */
struct conv_finish {
    enum activation activation;
    struct bounds bounds; /* of a ReLU or a clamp; else UNBOUNDED */
    float slope;
    bool is_residual_outside;
};

/* The same channels of some pixels of y. */
struct conv_results {
    int64_t pixels, column, columns;
    float *const *y;              /* for each pixel, without `column` */
    const float *const *residual; /* likewise; optional */
    const struct conv_finish *finish;
};

/* Pixel i of the results is the sum over k, in order, of x[i][offsets[k]] * w[k]. They have
 * no `finish`, and no residual, while more terms are to come. */
struct conv_product {
    struct conv_results results; /* no wider than a panel */
    int64_t depth;

    const float *const *x;
    const int64_t *offsets;
    bool fetches_x; /* it may not be in the cache yet */

    const float *w; /* each row is read on to the end of its last vector */
    int64_t w_stride;

    const float *bias; /* optional: [columns] */
    bool adds_to_y;

    const char *next; /* memory to fetch into the cache meanwhile */
    int64_t next_bytes;
};

/* to [rows, columns] = from * gate, where `from` has any strides and the gate is optional. */
struct gated_copy {
    int64_t rows, columns;
    float *to;
    const float *from, *gate;
    int64_t to_stride, from_stride, from_step;
};

/* The taps and strides along a line that depthwise convs have code of their own for. */
static const struct line_window {
    int taps, stride;
} line_windows[] = {{3, 1}, {3, 2}, {5, 1}, {5, 2}, {7, 1}};

/* One line of a depthwise conv, for at least a vector of channels. */
struct depthwise_line {
    struct line_window window;
    int64_t pixels, channels;
    int64_t width, padding; /* of x, and before it */
    int64_t x_lines;        /* that lie under the window */

    const float *x, *w, *bias; /* x and w start at the first of those lines */
    float *y;
    int64_t x_line_stride, x_stride, w_stride, y_stride;
    const struct conv_finish *finish;
};

/* Winograd's F(4x4, 3x3) makes a tile of 4 by 4 pixels from 6 by 6 points, for a panel of filters.
 */
#define TILE_SIDE 4
#define POINTS_PER_SIDE 6
#define TILE_POINTS (POINTS_PER_SIDE * POINTS_PER_SIDE)
#define WINOGRAD_TAPS 3
#define WINOGRAD_VECTORS 2

/* The points of a tile, or of one channel's filters, lie together: [TILE_POINTS, width]. They take
 * an odd number of cache lines, so that one point of many tiles does not crowd a few cache sets. */
#define POINTS_FLOATS(width) ((DIV_CEIL(TILE_POINTS * (width), LINE_FLOATS) | 1) * LINE_FLOATS)

/* A tile's inputs are points of width LINE_FLOATS, for each slice of so many channels. */
struct winograd_input {
    float *points;
    const float *x;
    int64_t corner; /* the offset in x of the first pixel, which may lie in the padding */
    int64_t line_stride, stride, slice_stride, channels;
    uint64_t inside; /* a bit for each pixel that lies in x */
};

/* Some channels of a panel: w [9 taps, channels, columns], where the columns are whole vectors. */
struct winograd_part {
    const float *w;
    int64_t channels, columns, tap_stride;
};

/* For each point, sums [tiles, columns] = inputs [tiles, channels] @ filters [channels, columns].
 * The points of the filters and of the sums have the width of a whole panel. */
struct winograd_product {
    int64_t tiles, channels, columns;
    const float *inputs, *filters;
    int64_t slice_stride;
    float *sums;
    bool adds_to_sums;
    struct winograd_part next; /* to fetch into the cache meanwhile */
};

struct winograd_output {
    struct conv_results results; /* the tile's pixels that lie in y, in row-major order */
    int64_t height, width;
    const float *sums, *bias;
};

#define CONV_KERNEL_COUNT 4

struct conv_isa {
    const struct isa *floats;
    int64_t panel_vectors; /* the most that a product has */

    void (*multiply)(const struct conv_product *product);
    void (*copy)(const struct gated_copy *copy);
    void (*convolve_line)(const struct depthwise_line *line);

    /* For sums that are in y already, with their bias. */
    void (*finish)(const struct conv_results *results);

    void (*transform_input)(const struct winograd_input *tile);
    void (*transform_filters)(float *points, const struct winograd_part *part);
    void (*multiply_points)(const struct winograd_product *product);

    /* Returns whether all the sums are finite. */
    bool (*transform_output)(const struct winograd_output *tile);

    const struct kernel *kernels; /* CONV_KERNEL_COUNT, best first */
};

extern const struct conv_isa conv_isa_portable, conv_isa_avx2, conv_isa_avx512, conv_isa_neon;
