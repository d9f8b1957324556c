/* panel.h: all that a tile of a panel's product does but multiply: it fetches, and finishes. */
#pragma once

#include "kernels/cpu/micro/rows.h"
#include "kernels/cpu/micro/tile.h"

/* A tile's share of the next panel, to fetch meanwhile: so many bytes for each step of k. */
struct ahead {
    const char *at;
    int64_t step_bytes;
};

VECTOR_INLINE uint32_t next_row_bytes(const struct panel_product *p)
{
    return (uint32_t)p->n * (uint32_t)sizeof(float) >> p->is_next_16_bit;
}

/* Where that panel is fetched as several streams, this is the share of the first. */
VECTOR_INLINE struct ahead ahead_of(const struct panel_product *p, struct tile tile,
                                    uint32_t streams)
{
    if (!p->next)
        return (struct ahead){(const char *)p->b, 0};

    int64_t step_bytes = DIV_CEIL(next_row_bytes(p), (uint32_t)tile.count * streams);
    return (struct ahead){(const char *)p->next + tile.number * step_bytes * p->k, step_bytes};
}

VECTOR_INLINE bool has_plain_tiles(const struct panel_product *p)
{
    return p->n == PANEL_COLUMNS && p->b_stride == PANEL_COLUMNS;
}

VECTOR_INLINE int64_t lanes_of(struct tile tile, int64_t columns, int vector)
{
    return tile.is_plain || vector < tile.vectors - 1 ? LANES : columns - vector * LANES;
}

VECTOR_INLINE void fetch_rows(struct tile tile, const float *matrix, int64_t stride)
{
    matrix += tile.first_row * stride;
    const int lines = DIV_CEIL(tile.vectors * LANES, LINE_FLOATS);
    FOR_TILE(tile.rows, lines, __builtin_prefetch(matrix + i * stride + j * LINE_FLOATS));
}

/* What finish_tile() will touch. */
VECTOR_INLINE void fetch_tile(const struct panel_product *p, struct tile tile)
{
    fetch_rows(tile, p->c, p->c_stride);
    if (p->residual && p->residual != p->c)
        fetch_rows(tile, p->residual, p->residual_stride);
}

VECTOR_INLINE void add_matrix(tile_sums sums, struct tile tile, const float *matrix, int64_t stride,
                              int64_t columns)
{
    matrix += tile.first_row * stride;
    FOR_TILE(tile.rows, tile.vectors,
             sums[i][j] += vec_load(matrix + i * stride + j * LANES, lanes_of(tile, columns, j)));
}

/* Two rows of a whole panel, which may be the same one. */
VECTOR_INLINE void gelu_rows(float *first, float *second)
{
    float *rows[] = {first, second};
    vec x[GROUP];
    FOR_TILE(2, TILE_VECTORS, x[i * TILE_VECTORS + j] = vec_load(rows[i] + j * LANES, LANES));
    group_gelu(x, GROUP);
    FOR_TILE(2, TILE_VECTORS, vec_store(rows[i] + j * LANES, x[i * TILE_VECTORS + j], LANES));
}

/* On rows that have just been stored, and are in L1: a function needs the registers for itself. */
__attribute__((noinline)) VECTOR_FUNCTION void activate_rows(const struct panel_product *p,
                                                             int64_t begin, int64_t end)
{
    int64_t stride = p->c_stride;
    float *c = p->c;

    if (p->activation == FN_GELU && p->n == PANEL_COLUMNS) {
        for (int64_t i = begin; i < end; i += 2)
            gelu_rows(c + i * stride, c + MIN(i + 1, end - 1) * stride);
        return;
    }

    UNROLLED
    for (size_t f = 0; f < COUNT_OF(product_activations); f++)
        for (int64_t i = begin; i < end && p->activation == product_activations[f]; i++)
            map_with(product_activations[f],
                     (struct row_map){.y = c + i * stride, .a = c + i * stride, .factor = 1}, p->n);
}

VECTOR_INLINE void finish_tile(const struct panel_product *p, struct tile tile, tile_sums sums)
{
    if (p->bias)
        add_matrix(sums, tile, p->bias, 0, p->n);
    if (p->residual)
        add_matrix(sums, tile, p->residual, p->residual_stride, p->n);

    /* Copies, since the compiler must assume that a store to c changes `p`. */
    int64_t stride = p->c_stride;
    int64_t columns = p->n;
    float *c = p->c + tile.first_row * stride;
    FOR_TILE(tile.rows, tile.vectors,
             vec_store(c + i * stride + j * LANES, sums[i][j], lanes_of(tile, columns, j)));

    /* An odd row waits for the next tile's first. */
    int64_t end = tile.first_row + tile.rows;
    if (p->activation != FN_COPY)
        activate_rows(p, tile.first_row & ~1, end == p->m ? end : end & ~1);
}
