/* window.h: folds the taps of a sliding window, with a channel in each lane.
 *
 * A tile is some pixels by some vectors of channels. Its pixels share each load of a weight. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/micro/vector.h"

/* Eight sums hide the FMA's latency, and leave registers for the weights everywhere. */
#define WINDOW_PIXELS 4
#define WINDOW_VECTORS 2

/* Its size is constant in each inlined copy, but for the lanes of a single vector. */
struct window_tile {
    int64_t pixel, channel;
    int pixels, vectors;
    int64_t lanes;
};

VECTOR_INLINE vec vec_fold(enum function function, vec so_far, vec x, vec weight)
{
    if (function == FN_MUL)
        return vec_fma(x, weight, so_far);
    return function == FN_MAX ? vec_max_or_nan(x, so_far) : so_far + x;
}

VECTOR_INLINE void slide_tile(enum function function, const struct window_fold *w,
                              struct window_tile tile)
{
    vec sums[WINDOW_PIXELS][WINDOW_VECTORS];
    const float *start = w->start + tile.pixel * w->start_stride + tile.channel;
    FOR_TILE(tile.pixels, tile.vectors,
             sums[i][j] = vec_load(start + i * w->start_stride + j * LANES, tile.lanes));

    for (int64_t tap = 0; tap < w->taps; tap++) {
        const float *x = w->x[tap] + tile.pixel * w->x_stride + tile.channel;
        UNROLLED
        for (int j = 0; j < tile.vectors; j++) {
            vec weight = vec_all(0);
            if (function == FN_MUL)
                weight = vec_load(w->weights[tap] + tile.channel + j * LANES, tile.lanes);
            UNROLLED
            for (int i = 0; i < tile.pixels; i++)
                sums[i][j] =
                    vec_fold(function, sums[i][j],
                             vec_load(x + i * w->x_stride + j * LANES, tile.lanes), weight);
        }
    }

    float *y = w->y + tile.pixel * w->y_stride + tile.channel;
    FOR_TILE(tile.pixels, tile.vectors,
             vec_store(y + i * w->y_stride + j * LANES, sums[i][j], tile.lanes));
}

VECTOR_INLINE void slide_pixels(enum function function, const struct window_fold *w, int64_t pixel,
                                int pixels)
{
    int64_t c = 0;
    for (; c + WINDOW_VECTORS * LANES <= w->channels; c += WINDOW_VECTORS * LANES)
        slide_tile(function, w, (struct window_tile){pixel, c, pixels, WINDOW_VECTORS, LANES});
    for (; c < w->channels; c += LANES)
        slide_tile(function, w, (struct window_tile){pixel, c, pixels, 1, w->channels - c});
}

/* Takes a copy, since the compiler must assume that a store to y changes the original. */
VECTOR_INLINE void slide_with(enum function function, struct window_fold w)
{
    int64_t pixel = 0;
    for (; pixel + WINDOW_PIXELS <= w.pixels; pixel += WINDOW_PIXELS)
        slide_pixels(function, &w, pixel, WINDOW_PIXELS);
    for (; pixel < w.pixels; pixel++)
        slide_pixels(function, &w, pixel, 1);
}

VECTOR_FUNCTION void slide(const struct window_fold *w)
{
    if (w->function == FN_MUL)
        slide_with(FN_MUL, *w);
    else if (w->function == FN_MAX)
        slide_with(FN_MAX, *w);
    else
        slide_with(FN_ADD, *w);
}
