#include "kernels/cpu/blocks/row_tile.h"

#include <string.h>

#include "kernels/blocks/formats.h"

/* In the time of an f32 product's multiply-adds: reading a byte from memory, staging a term, and
 * the wait for the first weights of a claim, which nothing has prefetched. */
#define BYTE_COST 3.0
#define STAGING_COST 10.0
#define FIRST_READ_COST 1e4

#define TERMS_BYTES (TILE_SCRATCH_BYTES - sizeof(float[TILE_MAX_ROWS][PANEL_ROWS]))

struct tile_scratch {
    float sums[TILE_MAX_ROWS][PANEL_ROWS];
    char terms[TERMS_BYTES];
};

bool has_float_rows(const struct tensor *tensor)
{
    int last = tensor->shape.rank - 1;
    return !tensor_is_present(tensor) ||
           (tensor->dtype == DT_F32 &&
            (tensor->strides[last] == 1 || tensor->shape.dims[last] == 1));
}

struct panel_costs row_tile_costs(const struct share *share, int64_t rows)
{
    const struct block_matrix *matrix = &share->call->attrs->blocks;
    const struct block_multiplier *multiplier = share->state;
    return (struct panel_costs){
        .reading = (double)block_panel_bytes(matrix) * BYTE_COST,
        .row = (double)(PANEL_ROWS * matrix->columns) * multiplier->terms->cost,
        .claim = (double)(rows * matrix->columns) * STAGING_COST + FIRST_READ_COST,
    };
}

/* Only the last panel can be narrow, and a copy of a constant size needs no call. */
static void copy_columns(float *to, const float *from, int64_t count)
{
    if (count == PANEL_ROWS)
        memcpy(to, from, PANEL_ROWS * sizeof *to);
    else
        memcpy(to, from, (size_t)count * sizeof *to);
}

/* The sums start from the bias, or go on from what an earlier pass has left in y. */
static void multiply_panel(const struct block_multiplier *multiplier, const struct row_tile *tile,
                           const struct block_product *product, bool is_first_pass, int64_t column,
                           int64_t width)
{
    float start[PANEL_ROWS] = {0};
    if (tile->bias)
        copy_columns(start, tile->bias + column, width);

    for (int64_t i = 0; i < tile->rows; i++) {
        memcpy(product->sums[i], start, sizeof start);
        if (is_first_pass)
            __builtin_prefetch(tile->y[i] + column, 1);
        else
            copy_columns(product->sums[i], tile->y[i] + column, width);
    }

    multiplier->multiply(product);
    for (int64_t i = 0; i < tile->rows; i++)
        copy_columns(tile->y[i] + column, product->sums[i], width);
}

/* Rows whose terms do not fit the scratch memory take several passes, of about the same depth. */
static int64_t pass_depth(const struct term_format *format, int64_t rows, int64_t depth)
{
    int64_t runs = (int64_t)(TERMS_BYTES / format->run_bytes) / rows;
    int64_t deepest = runs * format->run_terms / BLOCK_MAX_WEIGHTS * BLOCK_MAX_WEIGHTS;
    return ROUND_UP(DIV_CEIL(depth, DIV_CEIL(depth, deepest)), BLOCK_MAX_WEIGHTS);
}

void row_tile_multiply(const struct share *share, const struct row_tile *tile, int64_t begin,
                       int64_t end)
{
    const struct block_matrix *matrix = &share->call->attrs->blocks;
    const struct block_multiplier *multiplier = share->state;
    const struct term_format *format = multiplier->terms;
    struct tile_scratch *scratch = share->scratch;
    size_t panel_bytes = block_panel_bytes(matrix);
    int64_t step = pass_depth(format, tile->rows, matrix->columns);

    for (int64_t first = 0; first < matrix->columns; first += step) {
        struct block_product product = {
            .sums = scratch->sums,
            .terms = scratch->terms,
            .blocks = tile->matrix + (size_t)begin * panel_bytes +
                      PANEL_ROWS * block_type_bytes(matrix->type, first),
            .rows = tile->rows,
            .depth = MIN(step, matrix->columns - first),
        };
        for (int64_t i = 0; i < tile->rows; i++)
            format->stage(scratch->terms + (size_t)i * format->run_bytes, tile->rows,
                          tile->x[i] + first, product.depth);

        for (int64_t panel = begin; panel < end; panel++, product.blocks += panel_bytes) {
            int64_t column = panel * PANEL_ROWS;
            multiply_panel(multiplier, tile, &product, first == 0, column,
                           MIN(matrix->rows - column, PANEL_ROWS));
        }
    }
}
