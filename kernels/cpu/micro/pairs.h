/* pairs.h: the micro-kernels of a paired product, for x86. kernels/cpu/pairing.h has the method.
 *
 * Steps of k come in pairs. A tile's even vectors take the even pairs with one FMA and two sums,
 * and the odd pairs plainly, and its odd vectors do the opposite. So four steps cost three FMAs,
 * and the sums overwrite broadcasts that are no longer needed: there is no register to spare. */
#pragma once

#include "kernels/cpu/micro/moves.h"
#include "kernels/cpu/micro/panel.h"

/* For a model of the vectors, which no instruction could take. */
#ifdef LACKS_REGISTERS
#define fma_in_place vec_fma
#define add_in_order(a, b) ((a) + (b))
#define load_once(from) vec_load(from, LANES)
#else
/* These keep their order and their registers. Left to itself, a compiler moves sums about and loads
 * b twice, which costs all the gain. */
VECTOR_INLINE vec fma_in_place(vec a, vec b, vec sum)
{
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

VECTOR_INLINE vec add_in_order(vec a, vec b)
{
    vec sum;
    __asm__ volatile("vaddps %2, %1, %0" : "=v"(sum) : "v"(a), "v"(b));
    return sum;
}

VECTOR_INLINE vec load_once(const float *from)
{
    vec value = vec_load(from, LANES);
    __asm__ volatile("" : "+v"(value));
    return value;
}
#endif

#define EVERY_OTHER(first, statement) EACH(tile.vectors, if (j % 2 == (first))(statement))

VECTOR_INLINE void multiply_pair(tile_sums sums, struct tile tile, int parity, const float *a,
                                 const float *b, int64_t b_stride)
{
    vec rows[2][TILE_VECTORS];
    FOR_TILE(2, tile.vectors, rows[i][j] = load_once(b + i * b_stride + j * LANES));

    UNROLLED
    for (int i = 0; i < tile.rows; i++) {
        vec first[TILE_VECTORS];
        vec x = vec_all(a[i * LANES]);
        EVERY_OTHER(!parity, sums[i][j] = fma_in_place(x, rows[0][j], sums[i][j]));
        EVERY_OTHER(parity, first[j] = add_in_order(x, rows[1][j]));

        vec y = vec_all(a[i * LANES + 1]);
        EVERY_OTHER(!parity, sums[i][j] = fma_in_place(y, rows[1][j], sums[i][j]));
        EVERY_OTHER(parity,
                    sums[i][j] = fma_in_place(first[j], add_in_order(y, rows[0][j]), sums[i][j]));
    }
}

/* For four steps. Each of four tiles or more fetches at most a row of the panel, with no loop. */
VECTOR_INLINE void fetch_ahead(struct ahead *ahead)
{
    const int64_t line_bytes = CACHE_LINE_BYTES, row_bytes = PANEL_COLUMNS * sizeof(float);
    const int64_t lines = row_bytes / line_bytes;
    EACH(lines, __builtin_prefetch(ahead->at + j * line_bytes, 0, 2));
    if (__builtin_expect(4 * ahead->step_bytes > row_bytes, false))
        for (int64_t at = row_bytes; at < 4 * ahead->step_bytes; at += line_bytes)
            __builtin_prefetch(ahead->at + at, 0, 2);

    __asm__ volatile("" : "+r"(ahead->at));
    ahead->at += 4 * ahead->step_bytes;
}

VECTOR_INLINE void multiply_paired_tile(const struct panel_product *p, struct tile tile)
{
    const struct paired_row *rows = p->paired_rows + tile.first_row;
    const struct paired_panel *panel = p->paired_panel;
    tile_sums sums;
    FOR_TILE(tile.rows, tile.vectors,
             sums[i][j] = vec_load(panel->start + j * LANES, LANES) + rows[i].start[j % 2]);
    fetch_tile(p, tile);

    const float *a = p->a + tile.first_row * p->k;
    const float *b = p->b;
    int64_t b_stride = tile.is_plain ? PANEL_COLUMNS : p->b_stride;
    struct ahead ahead = ahead_of(p, tile, 1);
    for (const float *end = a + tile.rows * p->k; a != end; a += tile.rows * LANES) {
        /* With more in one round, GCC moves sums from register to register. */
        _Pragma("GCC unroll 2") for (int k = 0; k < LANES; k += 4, b += 4 * b_stride)
        {
            multiply_pair(sums, tile, 0, a + k, b, b_stride);
            fetch_ahead(&ahead);
            multiply_pair(sums, tile, 1, a + k + 2, b + 2 * b_stride, b_stride);
        }
    }

    FOR_TILE(tile.rows, tile.vectors,
             sums[i][j] = sums[i][j] * vec_load(panel->scale + j * LANES, LANES) * rows[i].scale);
    finish_tile(p, tile, sums);
}

VECTOR_FUNCTION void multiply_paired(const struct panel_product *p)
{
    /* The next panel's first tile can do nothing without these. */
    for (size_t at = 0; at < sizeof *p->paired_panel; at += CACHE_LINE_BYTES)
        __builtin_prefetch((const char *)(p->paired_panel + 1) + at);
    if (p->bias)
        __builtin_prefetch(p->bias + p->n);

    if (has_plain_tiles(p)) {
        FOR_TILES(p->m, PAIRED_ROWS, TILE_VECTORS, true, multiply_paired_tile(p, tile));
        return;
    }

    UNROLLED
    for (int vectors = TILE_VECTORS; vectors > 0; vectors--)
        if (DIV_CEIL(p->n, LANES) == vectors)
            FOR_TILES(p->m, PAIRED_ROWS, vectors, false, multiply_paired_tile(p, tile));
}

/* Staging. A tile's rows go together, so that no sum waits for the last, and are interleaved by
 * vectors, so that the tile then reads one stream and not one for each. */

VECTOR_INLINE float sum_of_squares(const float *x, const float *factors, float scale,
                                   int64_t length)
{
    vec sums = vec_all(0);
    for (int64_t at = 0; at < length; at += LANES) {
        vec terms = vec_load(x + at, LANES) * vec_load(factors + at, LANES) * scale;
        sums = vec_fma(terms, terms, sums);
    }
    return vec_sum(sums);
}

VECTOR_INLINE bool is_in_range(float squares)
{
    return squares > 0x1p-100F && squares < 0x1p100F;
}

/* Whether one lane's terms are over 256 times as large as all the others together. An output that
 * owes little to those would be lost in their rounding. */
VECTOR_INLINE bool has_outlier(vec squares, float total)
{
    return vec_largest(squares) > total * (1 - 0x1p-16F);
}

/* The power of two that is nearest to a row's root mean square, or 0 if that is. */
VECTOR_FUNCTION float typical_size(const struct pair_staging *s, int64_t row, float squares)
{
    /* Squares that leave the range of a float are taken again, of terms that are shifted. */
    int shift = 0;
    if (!is_in_range(squares)) {
        shift = squares < 1 ? 96 : -96;
        squares = sum_of_squares(s->from + row * s->from_stride, s->factors, power_of_two(shift),
                                 s->length);
    }

    int exponent = ((exponent_of(squares / (float)s->length) + 1) >> 1) - shift;
    return squares == 0 ? 0 : power_of_two(MIN(MAX(exponent, -126), 126));
}

VECTOR_INLINE void stage_tile(struct pair_staging s, struct tile tile)
{
    typedef uint64_t vec_pairs __attribute__((vector_size(4 * LANES)));
    const float *from = s.from + tile.first_row * s.from_stride;
    struct paired_row *rows = s.paired_rows + tile.first_row;

    vec sums[PAIRED_ROWS] = {0};
    for (int64_t at = 0; at < s.length; at += LANES) {
        vec terms[PAIRED_ROWS];
        EACH(tile.rows, __builtin_prefetch(from + (tile.rows + j) * s.from_stride + at));
        EACH(tile.rows, terms[j] = vec_load(from + j * s.from_stride + at, LANES) *
                                   vec_load(s.factors + at, LANES));
        EACH(tile.rows, sums[j] = vec_fma(terms[j], terms[j], sums[j]));
    }

    float squares[PAIRED_ROWS], inverses[PAIRED_ROWS];
    bool is_regular[PAIRED_ROWS];
    EACH(tile.rows, squares[j] = vec_sum(sums[j]));
    EACH(tile.rows, is_regular[j] = is_in_range(squares[j]) && !has_outlier(sums[j], squares[j]));
    for (int i = 0; i < tile.rows; i++) {
        rows[i] = (struct paired_row){.scale = typical_size(&s, tile.first_row + i, squares[i])};
        rows[i].needs_plain_sums = !is_regular[i] && rows[i].scale != 0;
        inverses[i] = rows[i].scale == 0 ? 0 : power_of_two(-exponent_of(rows[i].scale));
    }

    /* Each pair's product lands in the lane of its first term. */
    vec products[PAIRED_ROWS] = {0};
    float *to = s.to + tile.first_row * s.length;
    for (int64_t at = 0; at < s.length; at += LANES, to += tile.rows * LANES) {
        vec factors = vec_load(s.factors + at, LANES);
        UNROLLED
        for (int i = 0; i < tile.rows; i++) {
            vec terms = vec_load(from + i * s.from_stride + at, LANES) * factors * inverses[i];
            vec_store(to + i * LANES, terms, LANES);
            products[i] = vec_fma(terms, (vec)((vec_pairs)terms >> 32), products[i]);
        }
    }
    FOR_TILE(tile.rows, LANES / 2, rows[i].start[j % 2] -= products[i][2 * j]);
}

VECTOR_FUNCTION void stage_pairs(const struct pair_staging *staging)
{
    FOR_TILES(staging->rows, PAIRED_ROWS, 1, true, stage_tile(*staging, tile));
}

/* Rounds as stage_tile() does. Inlined with a constant type, and for a whole panel a constant
 * width.
 */
VECTOR_INLINE void scale_rows(float *to, const void *from, enum dtype dtype, int64_t rows,
                              int64_t columns, const float *inverses,
                              const struct paired_panel *panel)
{
    vec scales[TILE_VECTORS];
    EACH(TILE_VECTORS, scales[j] = vec_load(panel->scale + j * LANES, LANES));
    EACH(TILE_VECTORS, scales[j] = vec_select(scales[j] != 0, 1 / scales[j], vec_all(0)));

    for (int64_t k = 0; k < rows; k++) {
        vec inverse = vec_all(inverses[k]);
        UNROLLED
        for (int j = 0; j < TILE_VECTORS; j++) {
            int64_t at = k * columns + j * LANES;
            int64_t count = MIN(columns - j * LANES, LANES);
            if (count <= 0)
                break;

            vec terms = dtype == DT_F32 ? vec_load((const float *)from + at, count)
                                        : vec_widen((const uint16_t *)from + at, dtype,
                                                    sizeof(uint16_t), count);
            vec_store(to + at, terms * inverse * scales[j], count);
        }
    }
}

VECTOR_FUNCTION void scale_panel(float *to, const void *from, enum dtype dtype, int64_t rows,
                                 int64_t columns, const float *inverses,
                                 const struct paired_panel *panel)
{
    if (columns == PANEL_COLUMNS && dtype == DT_BF16)
        scale_rows(to, from, DT_BF16, rows, PANEL_COLUMNS, inverses, panel);
    else if (columns == PANEL_COLUMNS && dtype == DT_F16)
        scale_rows(to, from, DT_F16, rows, PANEL_COLUMNS, inverses, panel);
    else
        scale_rows(to, from, dtype, rows, columns, inverses, panel);
}

VECTOR_FUNCTION void unscale_panel(float *to, const float *from, int64_t rows, int64_t columns,
                                   const float *factors, const struct paired_panel *panel)
{
    for (int64_t j = 0; j < columns; j += LANES) {
        vec scale = vec_load(panel->scale + j, LANES);
        for (int64_t k = 0, at = j; k < rows; k++, at += columns)
            vec_store(to + at, vec_load(from + at, columns - j) * scale * factors[k], columns - j);
    }
}
