/* paged.h: paged_attention's micro-kernels. A lane is a key when scoring, and an element of the
 * values when weighing, so one query fills the vectors as well as many do.
 *
 * Both are products whose second factor lies in the page, and is read PAGE_TOKENS columns at a
 * time. Each sum starts from 0 and runs in order, so a row's bits do not depend on its tile. */
#pragma once

#include "kernels/cpu/micro/moves.h"
#include "kernels/cpu/micro/tile.h"
#include "kernels/cpu/paged.h"
#include "kernels/pages.h"

#define PAGE_VECTORS (PAGE_TOKENS / LANES)
#define PAGE_TILE_ROWS MIN(TILE_ROWS, TILE_ROWS *TILE_VECTORS / PAGE_VECTORS)

/* c [rows, PAGE_TOKENS] = a [rows, depth] @ b, plus c times each row's factor if there are any. */
struct page_product {
    int64_t rows, depth;
    const float *a, *factors;
    const char *b;
    float *c;
    int64_t a_stride, b_stride, c_stride;

    struct ahead ahead;
};

VECTOR_INLINE vec vec_from_page(const char *row, enum dtype dtype, int vector)
{
    if (dtype == DT_F32)
        return vec_load((const float *)row + vector * LANES, LANES);
    return vec_widen((const uint16_t *)row + vector * LANES, DT_F16, sizeof(uint16_t), LANES);
}

VECTOR_INLINE void page_tile(struct page_product *p, enum dtype dtype, struct tile tile)
{
    const int64_t element_bytes = dtype == DT_F32 ? sizeof(float) : sizeof(uint16_t);
    const float *a = p->a + tile.first_row * p->a_stride;
    const char *b = p->b;

    vec sums[PAGE_TILE_ROWS][PAGE_VECTORS];
    FOR_TILE(tile.rows, tile.vectors, sums[i][j] = vec_all(0));
    _Pragma("GCC unroll 2") for (int64_t k = 0; k < p->depth; k++, b += p->b_stride * element_bytes)
    {
        __builtin_prefetch(p->ahead.at);
        if (dtype == DT_F32)
            __builtin_prefetch(p->ahead.at + CACHE_LINE_BYTES);
        p->ahead.at += p->ahead.step_bytes;

        UNROLLED
        for (int v = 0; v < tile.vectors; v++) {
            vec columns = vec_from_page(b, dtype, v);
            EACH(tile.rows,
                 sums[j][v] = vec_fma(vec_all(a[j * p->a_stride + k]), columns, sums[j][v]));
        }
    }

    float *c = p->c + tile.first_row * p->c_stride;
    if (p->factors)
        FOR_TILE(tile.rows, tile.vectors,
                 sums[i][j] = vec_fma(vec_load(c + i * p->c_stride + j * LANES, LANES),
                                      vec_all(p->factors[tile.first_row + i]), sums[i][j]));
    FOR_TILE(tile.rows, tile.vectors,
             vec_store(c + i * p->c_stride + j * LANES, sums[i][j], LANES));
}

/* Returns how far the fetching has come. */
__attribute__((noinline)) VECTOR_FUNCTION struct ahead
multiply_page(const struct page_product *product, enum dtype dtype)
{
    struct page_product p = *product;
    if (dtype == DT_F32)
        FOR_TILES(p.rows, PAGE_TILE_ROWS, PAGE_VECTORS, true, page_tile(&p, DT_F32, tile));
    else
        FOR_TILES(p.rows, PAGE_TILE_ROWS, PAGE_VECTORS, true, page_tile(&p, DT_F16, tile));
    return p.ahead;
}

/* Whatever the other places hold, they score -inf. */
VECTOR_INLINE void hide_other_places(const struct page_visit *visit)
{
    for (int v = 0; v < PAGE_VECTORS; v++) {
        vec_mask is_seen =
            vec_first_lanes(visit->end - v * LANES) & ~vec_first_lanes(visit->begin - v * LANES);
        for (int64_t i = 0; i < visit->rows; i++) {
            float *at = visit->weights + i * PAGE_TOKENS + v * LANES;
            vec_store(at, vec_select(is_seen, vec_load(at, LANES), vec_all(-INFINITY)), LANES);
        }
    }
}

/* Turns the scores into weights, and finds by how much each row's earlier weights shrink. A step
 * waits long for the one before it, so each is taken for all the rows in turn. */
VECTOR_INLINE void weigh_page(struct page_visit visit)
{
    float *largest = visit.state.largest, *total = visit.state.total;
    for (int64_t i = 0; i < visit.rows; i++) {
        vec tops = vec_all(largest[i]);
        EACH(PAGE_VECTORS,
             tops = vec_max(vec_load(visit.weights + i * PAGE_TOKENS + j * LANES, LANES), tops));
        float top = vec_largest(tops);
        visit.corrections[i] = largest[i] - top;
        largest[i] = top;
    }

    for (int64_t i = 0; i < visit.rows; i++) {
        float *row = visit.weights + i * PAGE_TOKENS;
        vec weights[PAGE_VECTORS], correction = vec_all(visit.corrections[i]);
        EACH(PAGE_VECTORS, weights[j] = vec_load(row + j * LANES, LANES) - largest[i]);
        for (int v = 0; v < PAGE_VECTORS; v += GROUP)
            group_exp_weight(weights + v, MIN(PAGE_VECTORS, GROUP));
        EACH(PAGE_VECTORS, vec_store(row + j * LANES, weights[j], LANES));

        group_exp_weight(&correction, 1);
        visit.corrections[i] = correction[0];
        total[i] = total[i] * correction[0] + vec_sum(group_sum(weights, PAGE_VECTORS));
    }
}

VECTOR_FUNCTION void attend_page(const struct page_visit *visit)
{
    const int64_t size = visit->head_size, width = padded_width(size);
    const int64_t element_bytes = (int64_t)dtype_size(visit->dtype);

    /* Each step of each tile fetches its share of the next page. */
    int64_t step_bytes =
        DIV_CEIL(PAGE_TOKENS * element_bytes, DIV_CEIL(visit->rows, PAGE_TILE_ROWS));
    struct page_product scoring = {
        .rows = visit->rows,
        .depth = size,
        .a = visit->scaled_queries,
        .a_stride = size,
        .b = visit->page,
        .b_stride = PAGE_TOKENS,
        .c = visit->weights,
        .c_stride = PAGE_TOKENS,
        .factors = visit->is_biased ? visit->corrections : NULL,
        .ahead = {visit->next, step_bytes},
    };
    struct ahead ahead = multiply_page(&scoring, visit->dtype);

    if (visit->end - visit->begin < PAGE_TOKENS)
        hide_other_places(visit);
    weigh_page(*visit);

    for (int64_t column = 0; column < width; column += PAGE_TOKENS) {
        int64_t offset = page_value_offset(visit->begin, size) + size - width + column;
        struct page_product weighing = {
            .rows = visit->rows,
            .depth = visit->end - visit->begin,
            .a = visit->weights + visit->begin,
            .a_stride = PAGE_TOKENS,
            .b = (const char *)visit->page + offset * element_bytes,
            .b_stride = size,
            .c = visit->state.sums + column,
            .c_stride = width,
            .factors = visit->corrections,
            .ahead = ahead,
        };
        ahead = multiply_page(&weighing, visit->dtype);
    }
}

VECTOR_FUNCTION void join_strands(float *y, int64_t size, const struct page_sums *strands,
                                  int count, int64_t row)
{
    float top = -INFINITY;
    for (int s = 0; s < count; s++)
        top = MAX(top, strands[s].largest[row]);

    const float *sums[MAX_STRANDS];
    vec factors[MAX_STRANDS], total = vec_all(0);
    int used = 0;
    for (const struct page_sums *strand = strands; strand < strands + count; strand++) {
        if (strand->total[row] == 0)
            continue;

        factors[used] = vec_all(strand->largest[row] - top);
        group_exp_weight(&factors[used], 1);
        total = vec_fma(factors[used], vec_all(strand->total[row]), total);
        sums[used++] = strand->sums + (row + 1) * padded_width(size) - size;
    }

    for (int64_t d = 0; d < size; d += LANES) {
        vec sum = vec_all(0);
        for (int s = 0; s < used; s++)
            sum = vec_fma(factors[s], vec_load(sums[s] + d, size - d), sum);
        vec_store(y + d, sum / total, size - d);
    }
}
