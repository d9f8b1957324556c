/* quantized_linear.c: integer_matmul's micro-kernel, between a row that is quantized as it is read
 * and sums that are scaled in registers. */
#include "kernels/cpu/low_precision/int8_isa.h"
#include "kernels/cpu/low_precision/panels.h"
#include "kernels/quantized.h"

_Static_assert(QUANTIZED_MAX_DEPTH <= MOST_STAGED_DEPTH, "a row must fit");

struct quantized_weight {
    struct panels panels;
    const struct int8_isa *int8;
    int64_t words; /* in a row */
};

struct quantized_panel {
    uint32_t zeros[MAX_PANEL_COLUMNS], sums[MAX_PANEL_COLUMNS];
    float scales[MAX_PANEL_COLUMNS], bias[MAX_PANEL_COLUMNS];
    int8_t bytes[];
};

struct quantized_staging {
    uint32_t words[STAGED_BYTES / sizeof(uint32_t)];
    float row[MOST_STAGED_DEPTH];
    uint32_t sums[MOST_STAGED_ROWS], zeros[MOST_STAGED_ROWS];
    float scale;
};
_Static_assert(sizeof(struct quantized_staging) <= STAGING_BYTES, "it must fit");

static void stage(const struct share *share, struct block x)
{
    const struct quantized_weight *weight = share->state;
    struct quantized_staging *staging = share->scratch;
    struct row grid = row_at(&share->call->in[3], 0);
    uint8_t zero = (uint8_t)row_load_int(&grid, 1);
    staging->scale = (float)row_load(&grid, 0);

    for (int64_t i = 0; i < x.rows; i++) {
        struct block row = block_read(share->isa, block_part(x, i, 0, 1, x.columns), staging->row);
        staging->zeros[i] = zero;
        staging->sums[i] =
            weight->int8->quantize_terms(staging->words + i * staged_row_words(&weight->panels),
                                         row.data, staging->scale, zero, x.columns);
    }
}

static void multiply(const struct share *share, void *memory, const void *next, struct block c)
{
    (void)next;
    const struct quantized_weight *weight = share->state;
    const struct quantized_staging *staging = share->scratch;
    const struct quantized_panel *panel = memory;

    float scales[MAX_PANEL_COLUMNS];
    for (int j = 0; j < MAX_PANEL_COLUMNS; j++)
        scales[j] = staging->scale * panel->scales[j];

    weight->int8->multiply_bytes(&(struct byte_product){
        .m = c.rows,
        .n = c.columns,
        .words = weight->words,
        .a = staging->words,
        .a_stride = staged_row_words(&weight->panels),
        .b = panel->bytes,
        .row_sums = staging->sums,
        .a_zeros = staging->zeros,
        .b_zeros = panel->zeros,
        .column_sums = panel->sums,
        .c = c.data,
        .c_stride = c.stride,
        .scales = scales,
        .bias = panel->bias,
    });
}

static void pack_column(const struct quantized_weight *weight, const struct call *signature,
                        int64_t j)
{
    const struct tensor *columns = &signature->in[2];
    struct block w = block_of_tensor(&signature->in[1], 0);
    struct quantized_panel *panel = panel_of_column(&weight->panels, j);
    int64_t within = j % weight->panels.width;

    struct packed_column packed = pack_byte_column(
        weight->int8, panel->bytes + within * weight->int8->terms, block_part(w, 0, j, w.rows, 1),
        (int64_t)quantized_column(columns, COLUMN_ZERO, j));
    panel->zeros[within] = packed.zero;
    panel->sums[within] = packed.sum;
    panel->scales[within] = (float)quantized_column(columns, COLUMN_SCALE, j);
    panel->bias[within] = (float)quantized_column(columns, COLUMN_BIAS, j);
}

enum status quantized_linear_prepare(const struct int8_isa *int8, struct device *device,
                                     const struct call *signature, void **state, struct error *err)
{
    (void)device;
    const int64_t *dims = signature->in[1].shape.dims;
    int64_t words = DIV_CEIL(dims[0], int8->terms);
    struct panels draft = {
        .size_bytes =
            sizeof(struct quantized_panel) + (size_t)(words * int8->terms * int8->panel_columns),
        .width = int8->panel_columns,
        .staged_row_bytes = ROUND_UP(dims[0], MOST_LANES) * 4 / int8->terms,
        .term_cost = 0.5,
        .stage = stage,
        .multiply = multiply,
    };
    struct quantized_weight *weight = panels_create(&draft, dims[1], sizeof *weight);
    if (!weight)
        return fail_no_memory(err);

    weight->int8 = int8;
    weight->words = words;
    for (int64_t j = 0; j < dims[1]; j++)
        pack_column(weight, signature, j);
    *state = weight;
    return ST_OK;
}
