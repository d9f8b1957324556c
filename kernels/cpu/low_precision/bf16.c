/* bf16.c: linear on BF16 with AVX-512, whose instruction adds two products to each f32 lane. It
 * takes subnormal numbers for zeros. Other processors widen BF16, and use the kernels for f32. */
#include "kernels/cpu/low_precision/int8_isa.h"

#ifdef __x86_64__
#define ISA_NEEDS (CPU_AVX2 | CPU_AVX512 | CPU_BF16)
#define ISA_TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx512bf16")))

/* 24 sums in the 32 registers. */
#define LANES 16
#define TILE_ROWS 8
#define TILE_VECTORS 3

#include "kernels/cpu/drivers.h"
#include "kernels/cpu/low_precision/panels.h"
#include "kernels/cpu/low_precision/tiling.h"
#include "kernels/cpu/micro/avx512.h"

struct bf16_weight {
    struct panels panels;
    int64_t pair_count; /* in a row; an odd one ends with a zero */
};

struct bf16_panel {
    float bias[PANEL_COLUMNS];
    uint16_t pairs[][PANEL_COLUMNS][2];
};

static bool accepts(const struct call *signature)
{
    int64_t depth = signature->in[1].shape.dims[0];
    return signature->attrs->product.precision != PRECISION_INT8 &&
           signature->out[0].dtype == DT_BF16 && depth > 0 && depth <= MOST_STAGED_DEPTH;
}

static void stage(const struct share *share, struct block x)
{
    uint16_t *rows = share->scratch;
    int64_t stride = 2 * staged_row_words(share->state);
    block_copy(share->isa, (struct block){rows, DT_BF16, x.rows, x.columns, stride, 1}, x);
    for (int64_t i = 0; i < x.rows; i++)
        rows[i * stride + x.columns] = 0;
}

VECTOR_INLINE vec add_pairs(vec sums, vec_bits a, const void *b)
{
    return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)vec_load(b, LANES));
}

VECTOR_INLINE void multiply_tile(const struct share *share, const struct bf16_panel *panel,
                                 struct block c, int64_t first_row, int rows)
{
    const struct bf16_weight *weight = share->state;
    int64_t stride = staged_row_words(&weight->panels);
    const uint32_t *a = (const uint32_t *)share->scratch + first_row * stride;

    vec sums[TILE_ROWS][TILE_VECTORS];
    FOR_TILE(rows, TILE_VECTORS, sums[i][j] = vec_all(0));
    for (int64_t k = 0; k < weight->pair_count; k++)
        FOR_TILE(rows, TILE_VECTORS,
                 sums[i][j] = add_pairs(sums[i][j], vec_all_bits(a + i * stride + k),
                                        panel->pairs[k][j * LANES]));

    float *y = (float *)c.data + first_row * c.stride;
    FOR_TILE(rows, TILE_VECTORS, {
        if (j * LANES < c.columns)
            vec_store(y + i * c.stride + j * LANES,
                      sums[i][j] + vec_load(panel->bias + j * LANES, LANES), c.columns - j * LANES);
    });
}

VECTOR_FUNCTION void multiply(const struct share *share, void *panel, const void *next,
                              struct block c)
{
    (void)next;
    struct tiling tiling = tiling_of(c.rows, TILE_ROWS);
    for (int64_t t = 0; t < tiling.count; t++)
        FOR_HEIGHT(tiling, t, TILE_ROWS,
                   multiply_tile(share, panel, c, tile_start(tiling, t), rows));
}

static void pack_panel(struct bf16_panel *panel, struct block w, struct row bias, int64_t first)
{
    const uint16_t *from = w.data;
    for (int64_t k = 0; k < w.rows; k++)
        for (int64_t j = 0; j < w.columns; j++)
            panel->pairs[k / 2][j][k % 2] = from[k * w.stride + j * w.step];

    for (int64_t j = 0; j < w.columns && bias.dtype != DT_NONE; j++)
        panel->bias[j] = (float)row_load(&bias, first + j);
}

static enum status prepare(struct device *device, const struct call *signature, void **state,
                           struct error *err)
{
    (void)device;
    struct block w = block_of_tensor(&signature->in[1], 0);
    int64_t pair_count = DIV_CEIL(w.rows, 2);
    struct panels draft = {
        .size_bytes =
            sizeof(struct bf16_panel) + (size_t)pair_count * sizeof(uint32_t[PANEL_COLUMNS]),
        .width = PANEL_COLUMNS,
        .staged_row_bytes = pair_count * (int64_t)sizeof(uint32_t),
        .term_cost = 0.5,
        .stage = stage,
        .multiply = multiply,
    };
    struct bf16_weight *weight = panels_create(&draft, w.columns, sizeof *weight);
    if (!weight)
        return fail_no_memory(err);

    weight->pair_count = pair_count;
    for (int64_t j = 0; j < w.columns; j += PANEL_COLUMNS)
        pack_panel(panel_of_column(&weight->panels, j), block_part(w, 0, j, w.rows, PANEL_COLUMNS),
                   row_at(&signature->in[2], 0), j);
    *state = weight;
    return ST_OK;
}

const struct kernel bf16_linear = {"linear", "pairs_bf16",   ISA_NEEDS,       accepts,
                                   prepare,  panels_release, WEIGHT_AND_BIAS, .run = panels_run};
#endif
