/* transforms.h: the three transforms of Winograd's F(4x4, 3x3), each down and then across.
 *
 * Along one axis, the filter is a polynomial that is evaluated at 0, A, -A, B, -B and infinity.
 * With these A and B, the error is a fraction of what the usual 1 and 2 give. Interpolation's
 * divisors are part of the output's transform, which leaves the filters' with exact constants and
 * few steps. */
#pragma once

#include "kernels/cpu/conv/micro/finish.h"

#define POINT_A 0.625
#define POINT_B 1.5
#define A_SQUARED (POINT_A * POINT_A)
#define B_SQUARED (POINT_B * POINT_B)

#define WINOGRAD_COLUMNS (WINOGRAD_VECTORS * LANES)

typedef vec axis_points[POINTS_PER_SIDE];

/* factor * a + b */
VECTOR_INLINE vec vec_add_scaled(double factor, vec a, vec b)
{
    return vec_fma(vec_all((float)factor), a, b);
}

VECTOR_INLINE void evaluate_pair(vec *pair, double point, vec even, vec odd)
{
    pair[0] = vec_add_scaled(point, odd, even);
    pair[1] = vec_add_scaled(-point, odd, even);
}

VECTOR_INLINE void filter_to_points(axis_points points, const vec *w)
{
    points[0] = w[0];
    evaluate_pair(points + 1, POINT_A, vec_add_scaled(A_SQUARED, w[2], w[0]), w[1]);
    evaluate_pair(points + 3, POINT_B, vec_add_scaled(B_SQUARED, w[2], w[0]), w[1]);
    points[5] = w[2];
}

/* A point's row holds the coefficients of the polynomial whose roots are the other finite points.
 */
VECTOR_INLINE void input_to_points(axis_points points, const vec *x)
{
    UNROLLED
    for (int end = 0; end < 2; end++)
        points[5 * end] =
            vec_add_scaled(A_SQUARED * B_SQUARED, x[end],
                           vec_add_scaled(-A_SQUARED - B_SQUARED, x[end + 2], x[end + 4]));
    evaluate_pair(points + 1, POINT_A, vec_add_scaled(-B_SQUARED, x[2], x[4]),
                  vec_add_scaled(-B_SQUARED, x[1], x[3]));
    evaluate_pair(points + 3, POINT_B, vec_add_scaled(-A_SQUARED, x[2], x[4]),
                  vec_add_scaled(-A_SQUARED, x[1], x[3]));
}

/* y[i] is the sum over the points p of p^i * sums[p], divided by that polynomial's value at p. */
VECTOR_INLINE void points_to_output(vec *y, const axis_points sums)
{
    const double a = 1 / (2 * A_SQUARED * (A_SQUARED - B_SQUARED));
    const double b = 1 / (2 * B_SQUARED * (B_SQUARED - A_SQUARED));
    vec even_a = sums[1] + sums[2], odd_a = sums[1] - sums[2];
    vec even_b = sums[3] + sums[4], odd_b = sums[3] - sums[4];

    y[0] = vec_add_scaled(1 / (A_SQUARED * B_SQUARED), sums[0],
                          vec_add_scaled(a, even_a, (float)b * even_b));
    y[1] = vec_add_scaled(a * POINT_A, odd_a, (float)(b * POINT_B) * odd_b);
    y[2] = vec_add_scaled(a * A_SQUARED, even_a, (float)(b * B_SQUARED) * even_b);
    y[3] = vec_add_scaled(a * POINT_A * A_SQUARED, odd_a,
                          vec_add_scaled(b * POINT_B * B_SQUARED, odd_b, sums[5]));
}

VECTOR_INLINE void transform_filter_vector(float *to, const float *w, int64_t tap_stride)
{
    axis_points down[WINOGRAD_TAPS];
    UNROLLED
    for (int across = 0; across < WINOGRAD_TAPS; across++) {
        vec taps[WINOGRAD_TAPS];
        EACH(WINOGRAD_TAPS,
             taps[j] = vec_load(w + (j * WINOGRAD_TAPS + across) * tap_stride, LANES));
        filter_to_points(down[across], taps);
    }

    UNROLLED
    for (int line = 0; line < POINTS_PER_SIDE; line++) {
        axis_points points;
        filter_to_points(points, (vec[]){down[0][line], down[1][line], down[2][line]});
        EACH(POINTS_PER_SIDE, (vec_store(to, points[j], LANES), to += WINOGRAD_COLUMNS));
    }
}

VECTOR_FUNCTION void transform_filters(float *points, const struct winograd_part *filters)
{
    const struct winograd_part part = *filters;
    for (int64_t k = 0; k < part.channels; k++, points += POINTS_FLOATS(WINOGRAD_COLUMNS))
        for (int64_t at = 0; at < part.columns; at += LANES)
            transform_filter_vector(points + at, part.w + k * part.columns + at, part.tap_stride);
}

#define WHOLE_TILE ((UINT64_C(1) << TILE_POINTS) - 1)

/* For a tile that meets no padding, `inside` and `lanes` are constants. */
VECTOR_INLINE void transform_input_vector(const struct winograd_input *tile, uint64_t inside,
                                          int64_t channel, int64_t lanes)
{
    axis_points down[POINTS_PER_SIDE];
    UNROLLED
    for (int across = 0; across < POINTS_PER_SIDE; across++) {
        int64_t top = tile->corner + across * tile->stride + channel;
        axis_points x;
        EACH(POINTS_PER_SIDE, x[j] = inside >> (j * POINTS_PER_SIDE + across) & 1
                                         ? vec_load(tile->x + (top + j * tile->line_stride), lanes)
                                         : vec_all(0));
        input_to_points(down[across], x);
    }

    int64_t in_line = channel % LINE_FLOATS;
    float *to = tile->points + channel / LINE_FLOATS * tile->slice_stride + in_line;
    UNROLLED
    for (int line = 0; line < POINTS_PER_SIDE; line++) {
        axis_points x, points;
        EACH(POINTS_PER_SIDE, x[j] = down[j][line]);
        input_to_points(points, x);
        EACH(POINTS_PER_SIDE, (vec_store(to, points[j], LANES), to += LINE_FLOATS));
    }
}

VECTOR_FUNCTION void transform_input(const struct winograd_input *input)
{
    const struct winograd_input tile = *input;
    int64_t channel = 0;
    for (; tile.inside == WHOLE_TILE && channel + LANES <= tile.channels; channel += LANES)
        transform_input_vector(&tile, WHOLE_TILE, channel, LANES);
    for (; channel < tile.channels; channel += LANES)
        transform_input_vector(&tile, tile.inside, channel, tile.channels - channel);
}

/* Returns zeros if all the sums are finite, and else some NaN. */
VECTOR_INLINE vec transform_output_vector(const struct winograd_output *tile, int64_t at)
{
    const struct conv_results *r = &tile->results;
    struct bounds bounds = r->finish->bounds;
    bool adds_residual = has_residual_inside(r);
    const int stride = WINOGRAD_COLUMNS;

    vec down[POINTS_PER_SIDE][TILE_SIDE];
    UNROLLED
    for (int across = 0; across < POINTS_PER_SIDE; across++) {
        const float *top = tile->sums + across * stride + at;
        axis_points sums;
        EACH(POINTS_PER_SIDE, sums[j] = vec_load(top + j * POINTS_PER_SIDE * stride, LANES));
        points_to_output(down[across], sums);
    }

    vec bias = vec_load(tile->bias + at, r->columns - at);
    vec total = vec_all(0);
    UNROLLED
    for (int line = 0; line < TILE_SIDE; line++) {
        axis_points sums;
        vec y[TILE_SIDE];
        EACH(POINTS_PER_SIDE, sums[j] = down[j][line]);
        points_to_output(y, sums);
        total += group_sum(y, TILE_SIDE);

        UNROLLED
        for (int i = 0; i < TILE_SIDE; i++)
            if (line < tile->height && i < tile->width)
                store_sum(r, bounds, adds_residual, line * tile->width + i, at, y[i] + bias);
    }
    return total * 0;
}

VECTOR_FUNCTION bool transform_output(const struct winograd_output *output)
{
    const struct winograd_output tile = *output;
    vec zeros = vec_all(0);
    for (int64_t at = 0; at < tile.results.columns; at += LANES)
        zeros += transform_output_vector(&tile, at);

    if (needs_second_pass(&output->results))
        second_pass(&output->results);
    return vec_sum(zeros) == 0;
}
