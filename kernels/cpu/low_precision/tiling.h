/* tiling.h: cuts rows into tiles of nearly one height, since a low tile has too few sums to keep
 * the processor busy. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/micro/vector.h"

struct tiling {
    int64_t count, least_rows;
    int64_t higher_count; /* the first so many tiles have one row more */
};

/* There is at least one row. */
static inline struct tiling tiling_of(int64_t rows, int64_t most_rows)
{
    int64_t count = DIV_CEIL(rows, most_rows);
    return (struct tiling){count, rows / count, rows % count};
}

static inline int64_t tile_start(struct tiling tiling, int64_t tile)
{
    return tile * tiling.least_rows + MIN(tile, tiling.higher_count);
}

/* Makes the call with the tile's height as the constant `rows`. */
#define FOR_HEIGHT(tiling, tile, most_rows, call)                               \
    do {                                                                        \
        UNROLLED for (int rows = (most_rows); rows > 0; rows--)                 \
        {                                                                       \
            if (rows == (tiling).least_rows + ((tile) < (tiling).higher_count)) \
                (call);                                                         \
        }                                                                       \
    } while (0)

/* Stores the first `columns` of a tile. */
VECTOR_INLINE void store_tile(void *c, int64_t stride, int64_t columns, int rows,
                              vec_bits tile[][TILE_VECTORS])
{
    UNROLLED
    for (int at = 0; at < PANEL_COLUMNS; at += LANES)
        if (at < columns)
            FOR_TILE(
                rows, 1,
                vec_store((float *)c + i * stride + at, (vec)tile[i][at / LANES], columns - at));
}
