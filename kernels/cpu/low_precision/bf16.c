/* bf16.c: BF16 on AVX-512, whose instruction adds two products to each f32 lane. */
#include "kernels/cpu/low_precision/int8_isa.h"

#ifdef __x86_64__
#define ISA_NEEDS (CPU_AVX2 | CPU_AVX512 | CPU_BF16)
#define ISA_TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx512bf16")))

/* 24 sums in the 32 registers. */
#define LANES 16
#define TILE_ROWS 8
#define TILE_VECTORS 3

#include "kernels/cpu/drivers.h"
#include "kernels/cpu/low_precision/bf16_vectors.h"
#include "kernels/cpu/low_precision/lookahead.h"
#include "kernels/cpu/low_precision/tiling.h"

#define FETCHES SPAN_FETCHES((int)sizeof(uint16_t))

VECTOR_INLINE void multiply_tile(const struct bf16_product *p, struct lookahead *next,
                                 int64_t first_row, int rows)
{
    const uint32_t *a = p->a + first_row * SPAN_PAIRS;
    const float *b = (const float *)p->b;
    vec sums[TILE_ROWS][TILE_VECTORS];
    FOR_TILE(rows, TILE_VECTORS, sums[i][j] = vec_all(0));

    for (int64_t depth = p->depth; depth > 0; depth -= SPAN_TERMS, a += p->m * SPAN_PAIRS) {
        fetch_rows(next);
        for (int word = 0; word < SPAN_PAIRS;) {
            fetch_weights(next);
            for (int end = word + SPAN_PAIRS / FETCHES; word < end; word++, b += PANEL_COLUMNS)
                FOR_TILE(rows, TILE_VECTORS,
                         sums[i][j] = vec_add_pairs((vec)vec_all_bits(a + i * SPAN_PAIRS + word),
                                                    vec_load(b + j * LANES, LANES), sums[i][j]));
        }
    }
    finish_bf16_tile(p, first_row, rows, sums);
}

VECTOR_FUNCTION void multiply(const struct bf16_product *p)
{
    struct tiling tiling = tiling_of(p->m, TILE_ROWS);
    struct lookahead next = spread_over(p->next, tiling.count * (p->depth / SPAN_TERMS), FETCHES);
    for (int64_t t = 0; t < tiling.count; t++)
        FOR_HEIGHT(tiling, t, TILE_ROWS, multiply_tile(p, &next, tile_start(tiling, t), rows));
}

static enum status prepare(struct device *device, const struct call *signature, void **state,
                           struct error *err)
{
    (void)device;
    static const struct bf16_isa bf16 = {PANEL_COLUMNS, multiply};
    return bf16_linear_prepare(&bf16, signature, state, err);
}

const struct kernel bf16_linear = {"linear", "pairs_bf16",   ISA_NEEDS,       bf16_linear_accepts,
                                   prepare,  panels_release, WEIGHT_AND_BIAS, .run = panels_run};
#endif
