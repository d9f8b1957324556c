/* sliding.h: where a window's taps lie in x, for conv and pool.
 *
 * There are always three spatial axes here, of which the first may have one position and one tap.
 * A pixel is a position of y, and pixels are numbered through all images. A line is the pixels that
 * differ only along the last axis. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/block.h"

#define LINE_AXIS (WINDOW_MAX_AXES - 1)

struct sliding {
    const struct tensor *x;
    struct sliding_axis {
        int64_t size, positions; /* of x, and of y */
        int64_t taps, stride, dilation;
        struct window_padding padding;
        int64_t x_stride;
    } axes[WINDOW_MAX_AXES];
};

/* A pixel, by the position in x of its first tap. That may lie in the padding. */
struct origin {
    int64_t image;
    int64_t at[WINDOW_MAX_AXES];
};

struct tap_range {
    int64_t begin, end;
};

struct sliding sliding_of(const struct call *call, const struct window *window);

struct origin sliding_origin(const struct sliding *sliding, int64_t pixel);

/* The origin moved on to one of its taps, which are numbered in row-major order. */
struct origin sliding_tap(const struct sliding *sliding, struct origin origin, int64_t tap);

/* The channels from `channel` on, of x at `first` and at the same tap of the line's next pixels.
 * All must lie inside x. */
static inline struct block sliding_block(const struct sliding *sliding, const struct origin *first,
                                         int64_t pixels, int64_t channel, int64_t channels)
{
    const struct sliding_axis *line = &sliding->axes[LINE_AXIS];
    struct row row = row_at(sliding->x, first->image * sliding->x->strides[0]);
    for (int axis = 0; axis < WINDOW_MAX_AXES; axis++)
        row.offset += first->at[axis] * sliding->axes[axis].x_stride;

    struct block block = block_of_row(&row, channel, channels);
    block.rows = pixels;
    block.stride = pixels > 1 ? line->stride * line->x_stride : 0;
    return block;
}

/* The i in [0, count) for which start + i * step lies in [0, size). begin <= end <= count. */
static inline struct tap_range span_inside(int64_t start, int64_t step, int64_t count, int64_t size)
{
    struct tap_range span = {0, count};
    if (start + (count - 1) * step >= size)
        span.end = start < size ? DIV_CEIL(size - start, step) : 0;
    if (start < 0)
        span.begin = MIN(DIV_CEIL(-start, step), span.end);
    return span;
}
