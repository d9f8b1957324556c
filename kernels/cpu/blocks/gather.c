/* gather.c: block_gather. A unit is a row, which is dequantized straight into the output. */
#include <string.h>

#include "kernels/cpu/blocks/row_tile.h"

/* It goes a weight at a time, and a row's blocks are spread over its whole panel. */
#define WEIGHT_COST 100.0

static bool accepts(const struct call *signature)
{
    return has_float_rows(&signature->out[0]);
}

static struct workload measure(const struct share *whole)
{
    return (struct workload){result_rows(whole->call),
                             .unit_cost = (double)whole->call->attrs->blocks.columns * WEIGHT_COST};
}

static bool resolve_row(const struct call *call, const struct walk *walk, int64_t limit,
                        int64_t *row)
{
    *row = row_load_int(&walk->row[BLOCK_VIEW_INDEX], 0);
    return resolve_index(call, row, limit);
}

static void compute(const struct share *share)
{
    const struct call *call = share->call;
    const struct block_matrix *matrix = &call->attrs->blocks;
    int64_t row;
    struct walk walk;
    block_gather_walk(&walk, call);

    /* One share looks at all the indices, so that the fault is always that of the first bad one. */
    for (; share->begin == 0 && walk.left > 0; walk_next(&walk))
        resolve_row(call, &walk, matrix->rows, &row);

    static const struct call without_fault;
    walk_seek(&walk, share->begin);
    for (int64_t i = share->begin; i < share->end; i++, walk_next(&walk)) {
        float *y = row_address(&walk.row[BLOCK_VIEW_Y], 0);
        if (resolve_row(&without_fault, &walk, matrix->rows, &row))
            block_matrix_load(matrix, call->in[0].data, row, y);
        else
            memset(y, 0, (size_t)matrix->columns * sizeof *y);
    }
}

static enum status run(const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, NULL, launch, err);
}

const struct kernel block_gather_kernel = {"block_gather", "rows", .accepts = accepts, .run = run};
