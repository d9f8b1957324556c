/* finish.h: what follows a convolution's sums.
 *
 * A residual inside the activation and a clamp are applied in registers. Any other activation needs
 * the registers for itself, and so is a second pass over results that are still in L1. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/conv/conv_isa.h"
#include "kernels/cpu/micro/functions.h"

/* Pixels that go through an activation side by side, which hides its latency. */
#define ACTIVATED_PIXELS GROUP

/* x / (1 + exp(-x)). Within these bounds, exp runs from 0 to infinity. */
VECTOR_INLINE void group_silu(vec *x, int count)
{
    vec power[GROUP];
    EACH(count, power[j] = vec_clamp(x[j], -89, 88));
    group_exp2(power, count, (float)-M_LOG2E, vec_all(0));
    EACH(count, x[j] /= 1 + power[j]);
}

/* `activation` is a constant, so that one case remains. */
VECTOR_INLINE void group_activate(enum activation activation, vec *x, int count, float slope)
{
    if (activation == ACTIVATION_HARD_SWISH)
        EACH(count, x[j] *= vec_clamp(x[j] + 3, 0, 6) * (1.0F / 6));
    if (activation == ACTIVATION_LEAKY_RELU)
        EACH(count, x[j] = vec_max(vec_all(0), x[j]) + slope * vec_min(vec_all(0), x[j]));
    if (activation == ACTIVATION_SIGMOID)
        group_sigmoid(x, count);
    if (activation == ACTIVATION_SILU)
        group_silu(x, count);
}

VECTOR_INLINE void activate_vectors(enum activation activation, const struct conv_results *r,
                                    float slope, int64_t first, int pixels, int64_t column,
                                    int64_t lanes)
{
    float *y[ACTIVATED_PIXELS];
    vec x[ACTIVATED_PIXELS];
    EACH(pixels, y[j] = r->y[first + j] + column);
    EACH(pixels, x[j] = vec_load(y[j], lanes));
    group_activate(activation, x, pixels, slope);
    if (r->residual)
        EACH(pixels, x[j] += vec_load(r->residual[first + j] + column, lanes));
    EACH(pixels, vec_store(y[j], x[j], lanes));
}

VECTOR_INLINE void activate_pixels(enum activation activation, const struct conv_results *r,
                                   float slope, int64_t first, int pixels)
{
    int64_t column = r->column, end = r->column + r->columns;
    for (; column + LANES <= end; column += LANES)
        activate_vectors(activation, r, slope, first, pixels, column, LANES);
    if (column < end)
        activate_vectors(activation, r, slope, first, pixels, column, end - column);
}

/* Takes a copy, since the compiler must assume that a store to y changes the original. */
VECTOR_INLINE void activate_with(enum activation activation, struct conv_results r)
{
    float slope = r.finish->slope;
    if (!r.finish->is_residual_outside)
        r.residual = NULL;

    for (int64_t first = 0; first < r.pixels; first += ACTIVATED_PIXELS) {
        UNROLLED
        for (int pixels = ACTIVATED_PIXELS; pixels > 0; pixels--)
            if (pixels == MIN(r.pixels - first, ACTIVATED_PIXELS))
                activate_pixels(activation, &r, slope, first, pixels);
    }
}

VECTOR_INLINE bool only_clamps(const struct conv_finish *finish)
{
    return finish->activation <= ACTIVATION_CLAMP;
}

VECTOR_INLINE bool has_residual_inside(const struct conv_results *r)
{
    return r->residual && !r->finish->is_residual_outside;
}

VECTOR_INLINE bool needs_second_pass(const struct conv_results *r)
{
    return !only_clamps(r->finish) || (r->residual && r->finish->is_residual_outside);
}

__attribute__((noinline)) VECTOR_FUNCTION void second_pass(const struct conv_results *r)
{
    if (only_clamps(r->finish))
        activate_with(ACTIVATION_NONE, *r);

    UNROLLED
    for (int activation = ACTIVATION_CLAMP + 1; activation < ACTIVATION_COUNT; activation++)
        if (r->finish->activation == (enum activation)activation)
            activate_with((enum activation)activation, *r);
}

/* The first pass, for a sum that is not part of a tile. */
VECTOR_INLINE void store_sum(const struct conv_results *r, struct bounds bounds, bool adds_residual,
                             int64_t pixel, int64_t at, vec sum)
{
    int64_t lanes = r->columns - at;
    if (adds_residual)
        sum += vec_load(r->residual[pixel] + r->column + at, lanes);
    vec_store(r->y[pixel] + r->column + at, vec_clamp(sum, bounds.low, bounds.high), lanes);
}

VECTOR_FUNCTION void finish(const struct conv_results *results)
{
    const struct conv_results r = *results;
    struct bounds bounds = r.finish->bounds;
    bool adds_residual = has_residual_inside(&r);

    for (int64_t i = 0; i < r.pixels; i++)
        for (int64_t at = 0; at < r.columns; at += LANES)
            store_sum(&r, bounds, adds_residual, i, at,
                      vec_load(r.y[i] + r.column + at, r.columns - at));
    if (needs_second_pass(results))
        second_pass(results);
}
