/* multiply.h: the product of a list of pixels with one panel, a tile of sums at a time.
 *
 * A tile's size is a constant in each copy of the loop. Images are often larger than L2, so a
 * tile fetches what the next one needs, a little with every few terms. */
#pragma once

#include "kernels/cpu/conv/micro/fetch.h"
#include "kernels/cpu/conv/micro/finish.h"

/* Each pixel's address takes a register too. */
#define MOST_TILE_PIXELS 8
#define TILE_HEIGHT(vectors) MIN(TILE_SUMS / (vectors), MOST_TILE_PIXELS)

struct sum_tile {
    int64_t first;
    int pixels, vectors; /* constants */
};

typedef vec conv_sums[MOST_TILE_PIXELS][TILE_VECTORS];

/* A product under way. A round is a cache line of a tile's terms. */
struct product_walk {
    struct conv_product product;
    struct weight_fetch weights;
    int64_t first;        /* the tile's first pixel */
    int64_t round_pixels; /* whose results are fetched in one */
};

VECTOR_INLINE void fetch_results(const struct conv_results *r, struct sum_tile tile, int64_t pixel)
{
    const int lines = DIV_CEIL(tile.vectors * LANES, LINE_FLOATS);
    EACH(lines, __builtin_prefetch(r->y[pixel] + r->column + j * LINE_FLOATS));
    if (r->residual)
        EACH(lines, __builtin_prefetch(r->residual[pixel] + r->column + j * LINE_FLOATS));
}

VECTOR_INLINE void fetch_round(struct product_walk *walk, struct sum_tile tile, int64_t k)
{
    const struct conv_product *p = &walk->product;
    int64_t next = MIN(walk->first + tile.pixels, p->results.pixels - tile.pixels);
    fetch_weights(&walk->weights);
    if (p->fetches_x)
        EACH(tile.pixels, __builtin_prefetch(p->x[next + j] + p->offsets[k]));

    int64_t first = (int64_t)((uint64_t)k / LINE_FLOATS) * walk->round_pixels;
    for (int64_t i = first; i < tile.pixels && i < first + walk->round_pixels; i++)
        fetch_results(&p->results, tile, next + i);
}

VECTOR_INLINE int64_t lanes_of(struct sum_tile tile, int64_t columns, int vector)
{
    return vector < tile.vectors - 1 ? LANES : columns - vector * LANES;
}

VECTOR_INLINE void add_pixels(conv_sums sums, struct sum_tile tile, const float *const *pixels,
                              int64_t column, int64_t columns)
{
    FOR_TILE(tile.pixels, tile.vectors,
             sums[i][j] +=
             vec_load(pixels[tile.first + i] + column + j * LANES, lanes_of(tile, columns, j)));
}

VECTOR_INLINE void finish_tile(const struct conv_product *p, struct sum_tile tile, conv_sums sums)
{
    /* A copy, since the compiler must assume that a store to y changes `p`. */
    const struct conv_results r = p->results;
    if (p->bias)
        FOR_TILE(tile.pixels, tile.vectors,
                 sums[i][j] += vec_load(p->bias + j * LANES, lanes_of(tile, r.columns, j)));
    if (p->adds_to_y)
        add_pixels(sums, tile, (const float *const *)r.y, r.column, r.columns);
    if (has_residual_inside(&r))
        add_pixels(sums, tile, r.residual, r.column, r.columns);
    if (r.finish && r.finish->activation != ACTIVATION_NONE && only_clamps(r.finish))
        FOR_TILE(tile.pixels, tile.vectors,
                 sums[i][j] = vec_clamp(sums[i][j], r.finish->bounds.low, r.finish->bounds.high));

    float *y[MOST_TILE_PIXELS];
    EACH(tile.pixels, y[j] = r.y[tile.first + j] + r.column);
    FOR_TILE(tile.pixels, tile.vectors,
             vec_store(y[i] + j * LANES, sums[i][j], lanes_of(tile, r.columns, j)));
}

/* Makes the compiler read the walk where it is used. It would otherwise hold the walk in the
 * registers that the inner loop needs for its pixels. */
#define FORGET_MEMORY() __asm__ volatile("" ::: "memory")

VECTOR_INLINE void multiply_tile(struct product_walk *walk, struct sum_tile tile)
{
    const struct conv_product *p = &walk->product;
    conv_sums sums;
    const float *x[MOST_TILE_PIXELS];
    FOR_TILE(tile.pixels, tile.vectors, sums[i][j] = vec_all(0));
    EACH(tile.pixels, x[j] = p->x[walk->first + j]);

    const float *w = p->w;
    for (int64_t k = 0; k < p->depth; k += LINE_FLOATS) {
        fetch_round(walk, tile, k);

        const int64_t *offset = p->offsets + k, *end = offset + MIN(LINE_FLOATS, p->depth - k);
        do {
            FOR_TILE(tile.pixels, tile.vectors,
                     sums[i][j] = vec_fma(vec_all(x[i][*offset]), vec_load(w + j * LANES, LANES),
                                          sums[i][j]));
            w += p->w_stride;
        } while (++offset < end);
        FORGET_MEMORY();
    }

    tile.first = walk->first;
    finish_tile(p, tile, sums);
}

/* Each size of tile is a function, which has all the registers to itself. */
/* clang-format off */
#define TILE_HEIGHT_LIST(X, vectors) \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors) X(7, vectors) X(8, vectors)
#define TILE_SIZE_LIST(X) \
    TILE_HEIGHT_LIST(X, 1) TILE_HEIGHT_LIST(X, 2) TILE_HEIGHT_LIST(X, 3) TILE_HEIGHT_LIST(X, 4)
/* clang-format on */

#define TILE_FUNCTION(pixels, vectors)                                            \
    VECTOR_FUNCTION void multiply_##pixels##x##vectors(struct product_walk *walk) \
    {                                                                             \
        if ((vectors) <= TILE_VECTORS && (pixels) <= TILE_HEIGHT(vectors))        \
            multiply_tile(walk, (struct sum_tile){0, pixels, vectors});           \
    }
TILE_SIZE_LIST(TILE_FUNCTION)

#define TILE_ENTRY(pixels, vectors) [(vectors)-1][(pixels)-1] = multiply_##pixels##x##vectors,
static void (*const tile_functions[][MOST_TILE_PIXELS])(struct product_walk *) = {
    TILE_SIZE_LIST(TILE_ENTRY)};

/* The pixels are shared evenly, since a low tile has too few sums to hide the FMA's latency. */
VECTOR_FUNCTION void multiply(const struct conv_product *p)
{
    const struct conv_results *r = &p->results;
    int64_t vectors = DIV_CEIL(r->columns, LANES);
    int64_t tiles = DIV_CEIL(r->pixels, TILE_HEIGHT(vectors));
    int64_t least = r->pixels / tiles, higher = r->pixels % tiles;
    int64_t rounds = DIV_CEIL(MAX(p->depth, 1), LINE_FLOATS);
    bool has_second_pass = r->finish && needs_second_pass(r);

    struct product_walk walk = {*p, weight_fetch_of(p->next, p->next_bytes, tiles * rounds),
                                .round_pixels = DIV_CEIL(least + 1, rounds)};
    for (int64_t number = 0; number < tiles; number++) {
        int64_t pixels = least + (number < higher);
        tile_functions[vectors - 1][pixels - 1](&walk);
        if (has_second_pass)
            second_pass(&(struct conv_results){pixels, r->column, r->columns, r->y + walk.first,
                                               r->residual ? r->residual + walk.first : NULL,
                                               r->finish});
        walk.first += pixels;
    }
}

VECTOR_FUNCTION void copy(const struct gated_copy *copy)
{
    struct gated_copy c = *copy;
    for (int64_t i = 0; i < c.rows; i++) {
        float *to = c.to + i * c.to_stride;
        const float *from = c.from + i * c.from_stride;
        for (int64_t j = 0; c.from_step != 1 && j < c.columns; j++)
            to[j] = from[j * c.from_step] * (c.gate ? c.gate[j] : 1);

        for (int64_t j = 0; c.from_step == 1 && j < c.columns; j += LANES) {
            vec x = vec_load(from + j, c.columns - j);
            vec_store(to + j, c.gate ? x * vec_load(c.gate + j, c.columns - j) : x, c.columns - j);
        }
    }
}
