/* blocks.c: the ops that read a block matrix. They dequantize it, and do not round x. */
#include "kernels/reference/blocks.h"

#include "base/macros.h"
#include "kernels/blocks/formats.h"
#include "kernels/blocks/matrix.h"

/* With one more axis, so that an index stands for a whole row of y. */
static struct tensor for_whole_rows(struct tensor indices, const struct tensor *y)
{
    indices.shape = y->shape;
    indices.strides[y->shape.rank - 1] = 0;
    return indices;
}

void block_product_walk(struct walk *walk, const struct call *call, bool has_choices)
{
    const struct tensor *y = &call->out[0];
    int last = y->shape.rank - 1;

    struct tensor views[3] = {[BLOCK_VIEW_Y] = *y, [BLOCK_VIEW_X] = call->in[0]};
    views[BLOCK_VIEW_X].shape = y->shape;
    if (has_choices) {
        views[BLOCK_VIEW_INDEX] = for_whole_rows(call->in[2], y);
        if (call->in[0].shape.dims[last - 1] == 1)
            views[BLOCK_VIEW_X].strides[last - 1] = 0;
    }
    walk_along(walk, views, 3, last);
}

void block_gather_walk(struct walk *walk, const struct call *call)
{
    const struct tensor *y = &call->out[0];
    struct tensor views[3] = {
        [BLOCK_VIEW_Y] = *y, [BLOCK_VIEW_INDEX] = for_whole_rows(call->in[1], y)};
    walk_along(walk, views, 3, y->shape.rank - 1);
}

static double dot_with_row(const struct call *call, const struct row *x, int64_t row)
{
    const struct block_matrix *matrix = &call->attrs->blocks;
    double sum = 0;
    for (int64_t first = 0; first < matrix->columns; first += BLOCK_MAX_WEIGHTS) {
        float weights[BLOCK_MAX_WEIGHTS];
        int64_t count = MIN(matrix->columns - first, BLOCK_MAX_WEIGHTS);
        block_matrix_load_part(matrix, call->in[1].data, row, first, count, weights);
        for (int64_t k = 0; k < count; k++)
            sum += row_load(x, first + k) * weights[k];
    }
    return sum;
}

static void multiply(const struct call *call, bool has_choices, struct row bias)
{
    const struct block_matrix *matrix = &call->attrs->blocks;
    struct walk walk;
    for (block_product_walk(&walk, call, has_choices); walk.left > 0; walk_next(&walk)) {
        int32_t chosen = block_chosen_matrix(&walk, matrix->count);
        for (int64_t n = 0; n < matrix->rows; n++) {
            double sum = row_load_or_zero(&bias, n);
            if (chosen < matrix->count)
                sum += dot_with_row(call, &walk.row[BLOCK_VIEW_X], chosen * matrix->rows + n);
            row_store(&walk.row[BLOCK_VIEW_Y], n, sum);
        }
    }
}

void reference_block_linear(const struct call *call)
{
    multiply(call, false, row_at(&call->in[2], 0));
}

void reference_block_experts(const struct call *call)
{
    multiply(call, true, (struct row){0});
}

void reference_block_gather(const struct call *call)
{
    const struct block_matrix *matrix = &call->attrs->blocks;
    struct walk walk;
    for (block_gather_walk(&walk, call); walk.left > 0; walk_next(&walk)) {
        int64_t index = row_load_int(&walk.row[BLOCK_VIEW_INDEX], 0);
        bool is_found = resolve_index(call, &index, matrix->rows);

        for (int64_t first = 0; first < matrix->columns; first += BLOCK_MAX_WEIGHTS) {
            float weights[BLOCK_MAX_WEIGHTS] = {0};
            int64_t count = MIN(matrix->columns - first, BLOCK_MAX_WEIGHTS);
            if (is_found)
                block_matrix_load_part(matrix, call->in[0].data, index, first, count, weights);
            for (int64_t k = 0; k < count; k++)
                row_store(&walk.row[BLOCK_VIEW_Y], first + k, weights[k]);
        }
    }
}
