/* lines.h: a line of a depthwise conv, a run of pixels and a vector of channels at a time. */
#pragma once

#include "kernels/cpu/conv/micro/finish.h"

/* It divides the sides of most classifiers' images, and with 7 taps it fits 16 registers. */
#define RUN_PIXELS 7
#define MOST_LINE_TAPS 7

struct line_run {
    struct line_window window; /* constants, as is the next */
    bool is_whole;             /* it has RUN_PIXELS, and meets no padding */
    int64_t first, pixels;
};

VECTOR_INLINE int run_width(struct line_window window)
{
    return (RUN_PIXELS - 1) * window.stride + window.taps;
}

VECTOR_INLINE void convolve_vector(const struct depthwise_line *line, struct line_run run,
                                   struct bounds bounds, int64_t channel)
{
    const int taps = run.window.taps, stride = run.window.stride;
    int64_t left = run.first * stride - line->padding;
    vec sums[RUN_PIXELS];
    EACH(RUN_PIXELS, sums[j] = vec_load(line->bias + channel, LANES));

    const float *w = line->w + channel;
    for (int64_t down = 0; down < line->x_lines; down++) {
        vec weights[MOST_LINE_TAPS];
        EACH(taps, (weights[j] = vec_load(w, LANES), w += line->w_stride));

        int64_t offset = down * line->x_line_stride + left * line->x_stride + channel;
        UNROLLED
        for (int at = 0; at < run_width(run.window); at++, offset += line->x_stride) {
            if (!run.is_whole && (uint64_t)(left + at) >= (uint64_t)line->width)
                continue;

            vec x = vec_load(line->x + offset, LANES);
            UNROLLED
            for (int pixel = 0; pixel < RUN_PIXELS; pixel++)
                if (at >= pixel * stride && at < pixel * stride + taps)
                    sums[pixel] = vec_fma(x, weights[at - pixel * stride], sums[pixel]);
        }
    }

    float *y = line->y + run.first * line->y_stride + channel;
    UNROLLED
    for (int pixel = 0; pixel < RUN_PIXELS; pixel++)
        if (run.is_whole || pixel < run.pixels)
            vec_store(y + pixel * line->y_stride, vec_clamp(sums[pixel], bounds.low, bounds.high),
                      LANES);
}

/* The last vector moves back to end with the channels, and computes some of them again. */
VECTOR_INLINE void convolve_run(const struct depthwise_line *line, struct line_run run)
{
    struct bounds bounds = line->finish->bounds;
    for (int64_t channel = 0; channel < line->channels; channel += LANES)
        convolve_vector(line, run, bounds, MIN(channel, line->channels - LANES));
}

/* Takes a copy, since the compiler must assume that a store to y changes the original. */
VECTOR_INLINE void convolve_with(struct line_window window, struct depthwise_line line)
{
    for (int64_t first = 0; first < line.pixels; first += RUN_PIXELS) {
        int64_t pixels = MIN(RUN_PIXELS, line.pixels - first);
        int64_t left = first * window.stride - line.padding;
        if (pixels == RUN_PIXELS && left >= 0 && left + run_width(window) <= line.width)
            convolve_run(&line, (struct line_run){window, true, first, pixels});
        else
            convolve_run(&line, (struct line_run){window, false, first, pixels});

        if (!only_clamps(line.finish)) {
            float *y[RUN_PIXELS];
            for (int64_t i = 0; i < pixels; i++)
                y[i] = line.y + (first + i) * line.y_stride;
            second_pass(&(struct conv_results){pixels, 0, line.channels, y, NULL, line.finish});
        }
    }
}

VECTOR_FUNCTION void convolve_line(const struct depthwise_line *line)
{
    UNROLLED
    for (size_t i = 0; i < COUNT_OF(line_windows); i++)
        if (line->window.taps == line_windows[i].taps &&
            line->window.stride == line_windows[i].stride)
            convolve_with(line_windows[i], *line);
}
