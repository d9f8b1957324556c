/* quantized_linear.c: integer_matmul's micro-kernel, between a row that is quantized as it is read
 * and sums that are scaled in registers. */
#include "kernels/cpu/low_precision/int8_isa.h"
#include "kernels/cpu/low_precision/panels.h"
#include "kernels/quantized.h"

_Static_assert(QUANTIZED_MAX_DEPTH <= MOST_STAGED_DEPTH, "a row must fit");

struct quantized_weight {
    struct panels panels;
    const struct int8_isa *int8;
    int64_t depth; /* in whole spans */
    bool has_steps;
    bool has_zeros; /* some column's zero point is not 0, once its bytes are signed */
};

struct quantized_panel {
    uint32_t zeros[MAX_PANEL_COLUMNS], sums[MAX_PANEL_COLUMNS];
    float scales[MAX_PANEL_COLUMNS], bias[MAX_PANEL_COLUMNS];
    float steps[MAX_PANEL_COLUMNS], lowest[MAX_PANEL_COLUMNS];
    int8_t bytes[];
};

struct quantized_staging {
    uint32_t words[STAGED_BYTES / sizeof(uint32_t)];
    float row[MOST_STAGED_DEPTH];
    uint32_t sums[MOST_STAGED_ROWS];
    uint32_t zero;
    float scale;
};
_Static_assert(sizeof(struct quantized_staging) <= STAGING_BYTES, "it must fit");

static void stage(const struct share *share, struct block x)
{
    const struct quantized_weight *weight = share->state;
    struct quantized_staging *staging = share->scratch;
    struct row grid = row_at(&share->call->in[3], 0);
    uint8_t zero = (uint8_t)row_load_int(&grid, GRID_ZERO);
    staging->zero = zero;
    staging->scale = (float)row_load(&grid, GRID_SCALE);

    for (int64_t i = 0; i < x.rows; i++) {
        struct block row = block_read(share->isa, block_part(x, i, 0, 1, x.columns), staging->row);
        staging->sums[i] =
            weight->int8->quantize_terms((struct staged_row){staging->words, i, x.rows}, row.data,
                                         staging->scale, zero, x.columns);
    }
}

static void multiply(const struct share *share, void *memory, const struct lookahead *next,
                     struct block c)
{
    const struct quantized_weight *weight = share->state;
    const struct quantized_staging *staging = share->scratch;
    const struct quantized_panel *panel = memory;

    static const float no_bias[MAX_PANEL_COLUMNS];
    float scales[MAX_PANEL_COLUMNS];
    for (int j = 0; j < MAX_PANEL_COLUMNS; j++)
        scales[j] = staging->scale * panel->scales[j];

    weight->int8->multiply_bytes(&(struct byte_product){
        .m = c.rows,
        .n = c.columns,
        .depth = weight->depth,
        .a = staging->words,
        .b = panel->bytes,
        .row_sums = staging->sums,
        .a_zeros = &staging->zero,
        .has_one_a_zero = true,
        .b_zeros = weight->has_zeros ? panel->zeros : NULL,
        .column_sums = panel->sums,
        .c = c.data,
        .c_stride = c.stride,
        .scales = scales,
        .bias = weight->has_steps ? no_bias : panel->bias,
        .next = *next,
    });
    if (weight->has_steps)
        weight->int8->round_to_steps(&(struct step_rounding){
            c.rows, c.columns, c.data, c.stride, panel->steps, panel->lowest, panel->bias});
}

static void pack_column(struct quantized_weight *weight, const struct call *signature, int64_t j)
{
    const struct tensor *columns = &signature->in[2];
    struct block w = block_of_tensor(&signature->in[1], 0);
    struct quantized_panel *panel = panel_of_column(&weight->panels, j);
    int64_t within = j % weight->panels.width;

    struct packed_column packed = pack_byte_column(
        weight->int8, panel->bytes + within * weight->int8->terms, block_part(w, 0, j, w.rows, 1),
        (int64_t)quantized_column(columns, COLUMN_ZERO, j));
    weight->has_zeros |= packed.zero != 0;
    panel->zeros[within] = packed.zero;
    panel->sums[within] = packed.sum;
    panel->scales[within] = (float)quantized_column(columns, COLUMN_SCALE, j);
    panel->steps[within] = (float)quantized_column(columns, COLUMN_STEP, j);
    panel->lowest[within] = (float)quantized_column(columns, COLUMN_LOWEST, j);
    panel->bias[within] = (float)quantized_column(columns, COLUMN_BIAS, j);
}

enum status quantized_linear_prepare(const struct int8_isa *int8, struct device *device,
                                     const struct call *signature, void **state, struct error *err)
{
    (void)device;
    const int64_t *dims = signature->in[1].shape.dims;
    int64_t depth = ROUND_UP(dims[0], SPAN_TERMS);
    struct panels draft = {
        .size_bytes = sizeof(struct quantized_panel) + (size_t)(depth * int8->panel_columns),
        .width = int8->panel_columns,
        .staged_row_bytes = depth * 4 / int8->terms,
        .term_cost = 0.5,
        .stage = stage,
        .multiply = multiply,
    };
    struct quantized_weight *weight = panels_create(&draft, dims[1], sizeof *weight);
    if (!weight)
        return fail_no_memory(err);

    weight->int8 = int8;
    weight->depth = depth;
    weight->has_steps = columns_have_steps(signature->in[2].shape.dims[0]);
    for (int64_t j = 0; j < dims[1]; j++)
        pack_column(weight, signature, j);
    *state = weight;
    return ST_OK;
}
