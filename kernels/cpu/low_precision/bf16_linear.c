#include "kernels/cpu/low_precision/bf16_linear.h"

/* A panel is the bias of its columns, and then their pairs. */
struct bf16_weight {
    struct panels panels;
    const struct bf16_isa *bf16;
    int64_t depth; /* in whole spans */
};

bool bf16_linear_accepts(const struct call *signature)
{
    int64_t depth = signature->in[1].shape.dims[0];
    return signature->attrs->product.precision != PRECISION_INT8 &&
           signature->out[0].dtype == DT_BF16 && depth > 0 && depth <= MOST_STAGED_DEPTH;
}

/* Zeros fill up the last span, where what was left in the scratch could be a NaN. */
static void stage(const struct share *share, struct block x)
{
    uint16_t *span = share->scratch;
    for (int64_t k = 0; k < x.columns; k += SPAN_TERMS, span += x.rows * SPAN_TERMS) {
        struct block part = block_part(x, 0, k, x.rows, SPAN_TERMS);
        if (part.columns < SPAN_TERMS)
            memset(span, 0, (size_t)x.rows * SPAN_TERMS * sizeof *span);
        block_copy(share->isa, (struct block){span, DT_BF16, x.rows, part.columns, SPAN_TERMS, 1},
                   part);
    }
}

static void multiply(const struct share *share, void *panel, const struct lookahead *next,
                     struct block c)
{
    const struct bf16_weight *weight = share->state;
    weight->bf16->multiply(&(struct bf16_product){
        .m = c.rows,
        .depth = weight->depth,
        .a = share->scratch,
        .b = (const uint32_t *)panel + weight->panels.width,
        .bias = panel,
        .c = c,
        .next = *next,
    });
}

static void pack_panel(const struct panels *panels, const struct call *signature, int64_t first)
{
    struct block whole = block_of_tensor(&signature->in[1], 0);
    struct block w = block_part(whole, 0, first, whole.rows, panels->width);
    struct row given_bias = row_at(&signature->in[2], 0);

    float *bias = panel_of_column(panels, first);
    for (int64_t j = 0; j < w.columns; j++)
        bias[j] = (float)row_load_or_zero(&given_bias, first + j);

    uint16_t(*pairs)[2] = (void *)(bias + panels->width);
    const uint16_t *from = w.data;
    for (int64_t k = 0; k < w.rows; k++)
        for (int64_t j = 0; j < w.columns; j++)
            pairs[k / 2 * panels->width + j][k % 2] = from[k * w.stride + j * w.step];
}

enum status bf16_linear_prepare(const struct bf16_isa *bf16, const struct call *signature,
                                void **state, struct error *err)
{
    const int64_t *dims = signature->in[1].shape.dims;
    int64_t depth = ROUND_UP(dims[0], SPAN_TERMS);
    struct panels draft = {
        .size_bytes = (size_t)((1 + depth / 2) * bf16->panel_columns) * sizeof(uint32_t),
        .width = bf16->panel_columns,
        .staged_row_bytes = depth * (int64_t)sizeof(uint16_t),
        .term_cost = 0.5,
        .rounds_to_bf16 = true,
        .stage = stage,
        .multiply = multiply,
    };
    struct bf16_weight *weight = panels_create(&draft, dims[1], sizeof *weight);
    if (!weight)
        return fail_no_memory(err);

    weight->bf16 = bf16;
    weight->depth = depth;
    for (int64_t j = 0; j < dims[1]; j += bf16->panel_columns)
        pack_panel(&weight->panels, signature, j);
    *state = weight;
    return ST_OK;
}
