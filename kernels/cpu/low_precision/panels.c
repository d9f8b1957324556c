#include "kernels/cpu/low_precision/panels.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cpu/gemm.h"

/* The activation follows this many columns, while they are in the cache. Each width divides it. */
#define STRIP_COLUMNS 192

struct panel_scratch {
    char staging[STAGING_BYTES];
    float c[MOST_STAGED_ROWS * STRIP_COLUMNS];
};
_Static_assert(sizeof(struct panel_scratch) <= SCRATCH_BYTES, "the blocks must fit");

void *panels_create(const struct panels *draft, int64_t columns, size_t state_bytes)
{
    size_t size_bytes = ROUND_UP(draft->size_bytes, CACHE_LINE_BYTES);
    size_t total_bytes = (size_t)DIV_CEIL(columns, draft->width) * size_bytes;
    struct panels *panels = calloc(1, state_bytes);
    char *data = panels ? memory_alloc(total_bytes) : NULL;
    if (!data) {
        free(panels);
        return NULL;
    }

    *panels = *draft;
    panels->data = memset(data, 0, total_bytes);
    panels->size_bytes = size_bytes;
    return panels;
}

void panels_release(struct device *device, void *state)
{
    (void)device;
    free(((struct panels *)state)->data);
    free(state);
}

/* How each of a call's matrices is cut. */
struct panel_cut {
    struct walk walk;
    int64_t blocks, panels;
};

static void cut_call(const struct share *share, struct panel_cut *cut)
{
    const struct panels *panels = share->state;
    const struct tensor *y = &share->call->out[0];
    walk_matrices(&cut->walk, (struct tensor[]){*y, share->call->in[0]}, 2);

    int64_t most_rows = MIN((int64_t)STAGED_BYTES / panels->staged_row_bytes, MOST_STAGED_ROWS);
    cut->blocks = DIV_CEIL(cut->walk.length, most_rows);
    cut->panels = DIV_CEIL(y->shape.dims[y->shape.rank - 1], panels->width);
}

static struct workload measure(const struct share *whole)
{
    const struct panels *panels = whole->state;
    const struct shape *x = &whole->call->in[0].shape;
    struct panel_cut cut;
    cut_call(whole, &cut);

    double elements = (double)(cut.walk.length * panels->width) / (double)cut.blocks;
    double element_cost = (double)x->dims[x->rank - 1] * panels->term_cost + ELEMENT_COST;
    return (struct workload){cut.walk.rows * cut.blocks * cut.panels,
                             .unit_cost = elements * element_cost};
}

/* Some panels of one block of rows. */
struct panel_run {
    struct block x, y;
    int64_t begin, end; /* columns of y */

    struct block next_x, next_y; /* the block that this thread takes next, or no rows */
};

/* The lines from a block's first element to its last, unless most of those are gaps. */
static int64_t lines_to_fetch(struct block x)
{
    if (x.step != 1 || x.stride < 0 || x.stride > 2 * x.columns)
        return 0;
    return x.rows * x.stride * (int64_t)dtype_size(x.dtype) / (int64_t)CACHE_LINE_BYTES;
}

static struct lookahead look_past(const struct panels *panels, const struct panel_run *run,
                                  int64_t column)
{
    bool is_last = column + panels->width >= run->y.columns;
    int64_t next = is_last ? 0 : column + panels->width;
    const struct block *y = is_last ? &run->next_y : &run->y;

    int64_t lines = lines_to_fetch(run->next_x);
    int64_t fetched = lines * (column - run->begin) / (run->end - run->begin);
    return (struct lookahead){
        .weights = panel_of_column(panels, next),
        .weight_bytes = (int64_t)panels->size_bytes,
        .input = (const char *)run->next_x.data + fetched * (int64_t)CACHE_LINE_BYTES,
        .input_lines = DIV_CEIL(lines * panels->width, run->end - run->begin),
        .c = block_address(y, 0, next),
        .c_rows = y->step == 1 ? y->rows : 0,
        .c_stride_bytes = y->stride * (int64_t)dtype_size(y->dtype),
    };
}

/* The strip of the staged rows that starts at `column`. */
static void compute_strip(const struct share *share, const struct panel_run *run, int64_t column)
{
    const struct panels *panels = share->state;
    struct panel_scratch *scratch = share->scratch;
    struct block target =
        block_part(run->y, 0, column, run->y.rows, MIN(run->end - column, STRIP_COLUMNS));
    enum function activation = share->call->attrs->product.activation;
    bool is_final = panels->rounds_to_bf16 && target.step == 1 && activation == FN_COPY;
    struct block c = is_final ? target : block_stage(target, scratch->c);

    for (int64_t j = 0; j < c.columns; j += panels->width) {
        struct lookahead next = look_past(panels, run, column + j);
        panels->multiply(share, panel_of_column(panels, column + j), &next,
                         block_part(c, 0, j, c.rows, panels->width));
    }

    if (activation != FN_COPY)
        block_map(share->isa, c, activation, NULL, 1);
    block_copy(share->isa, target, c);
}

/* Blocks are equally high, so that the last is no sliver. */
static struct block rows_of_block(struct block matrix, int64_t block, int64_t blocks)
{
    int64_t first = block * matrix.rows / blocks;
    return block_part(matrix, first, 0, (block + 1) * matrix.rows / blocks - first, matrix.columns);
}

static void compute(const struct share *share)
{
    const struct panels *panels = share->state;
    struct panel_cut cut;
    cut_call(share, &cut);

    for (int64_t unit = share->begin, count; unit < share->end; unit += count) {
        int64_t first = unit % cut.panels;
        int64_t block = unit / cut.panels % cut.blocks;
        count = MIN(cut.panels - first, share->end - unit);

        walk_seek(&cut.walk, unit / cut.panels / cut.blocks);
        struct block x = walk_matrix(&cut.walk, 1, &share->call->in[0]);
        struct block y = walk_matrix(&cut.walk, 0, &share->call->out[0]);
        struct panel_run run = {
            .x = rows_of_block(x, block, cut.blocks),
            .y = rows_of_block(y, block, cut.blocks),
            .begin = first * panels->width,
            .end = (first + count) * panels->width,
            .next_x = block_part(x, 0, 0, 0, 0),
            .next_y = block_part(y, 0, 0, 0, 0),
        };
        if (block + 1 < cut.blocks && unit + count < share->end) {
            run.next_x = rows_of_block(x, block + 1, cut.blocks);
            run.next_y = rows_of_block(y, block + 1, cut.blocks);
        }

        panels->stage(share, run.x);
        for (int64_t j = run.begin; j < run.end; j += STRIP_COLUMNS)
            compute_strip(share, &run, j);
    }
}

enum status panels_run(const struct launch *launch, struct error *err)
{
    const struct isa *isa = cpu_isa(launch->stream->device);
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}
