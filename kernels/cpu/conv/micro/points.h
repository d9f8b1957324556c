/* points.h: the products between Winograd's transforms. All their strides are constants, so a few
 * registers address any number of tiles. */
#pragma once

#include "kernels/cpu/conv/micro/fetch.h"
#include "kernels/cpu/conv/micro/transforms.h"

#define TILES_AT_ONCE (TILE_SUMS / WINOGRAD_VECTORS)

/* `tiles` and `vectors` are constants. */
VECTOR_INLINE void multiply_point(const struct winograd_product *p, struct weight_fetch *fetch,
                                  int64_t point, int64_t first, int tiles, int vectors)
{
    const int x_stride = POINTS_FLOATS(LINE_FLOATS), stride = POINTS_FLOATS(WINOGRAD_COLUMNS);
    vec sums[TILES_AT_ONCE][WINOGRAD_VECTORS];
    FOR_TILE(tiles, vectors, sums[i][j] = vec_all(0));

    const float *slice = p->inputs + first * x_stride + point * LINE_FLOATS;
    const float *w = p->filters + point * WINOGRAD_COLUMNS;
    for (int64_t left = p->channels; left > 0; left -= LINE_FLOATS, slice += p->slice_stride) {
        fetch_weights(fetch);

        const float *x = slice, *end = x + MIN(left, LINE_FLOATS);
        do {
            FOR_TILE(tiles, vectors,
                     sums[i][j] = vec_fma(vec_all(x[i * x_stride]), vec_load(w + j * LANES, LANES),
                                          sums[i][j]));
            w += stride;
        } while (++x < end);
    }

    float *y = p->sums + first * stride + point * WINOGRAD_COLUMNS;
    if (p->adds_to_sums)
        FOR_TILE(tiles, vectors, sums[i][j] += vec_load(y + i * stride + j * LANES, LANES));
    FOR_TILE(tiles, vectors, vec_store(y + i * stride + j * LANES, sums[i][j], LANES));
}

VECTOR_INLINE void multiply_points_with(const struct winograd_product *p, int vectors)
{
    const int points_per_tap = TILE_POINTS / (WINOGRAD_TAPS * WINOGRAD_TAPS);
    int64_t groups = DIV_CEIL(p->tiles, TILES_AT_ONCE);
    int64_t least = p->tiles / groups, higher = p->tiles % groups;
    int64_t rounds = points_per_tap * groups * DIV_CEIL(p->channels, LINE_FLOATS);
    int64_t tap_bytes = p->next.channels * p->next.columns * (int64_t)sizeof(float);

    struct weight_fetch fetch = {0};
    for (int64_t point = 0; point < TILE_POINTS; point++) {
        if (point % points_per_tap == 0)
            fetch = weight_fetch_of(p->next.w + point / points_per_tap * p->next.tap_stride,
                                    tap_bytes, rounds);

        for (int64_t group = 0, first = 0; group < groups; first += least + (group++ < higher)) {
            UNROLLED
            for (int tiles = TILES_AT_ONCE; tiles > 0; tiles--)
                if (tiles == least + (group < higher))
                    multiply_point(p, &fetch, point, first, tiles, vectors);
        }
    }
}

VECTOR_FUNCTION void multiply_points(const struct winograd_product *product)
{
    UNROLLED
    for (int vectors = WINOGRAD_VECTORS; vectors > 0; vectors--)
        if (product->columns == vectors * LANES)
            multiply_points_with(product, vectors);
}
