/* linear.c: block_linear. A unit is one panel for one tile, and the tiles are the outer order. So
 * threads divide the weights between them when rows are few, and the rows when they are many. */
#include "kernels/cpu/blocks/row_tile.h"

bool block_linear_accepts(const struct call *signature)
{
    return has_float_rows(&signature->in[0]) && has_float_rows(&signature->in[2]) &&
           has_float_rows(&signature->out[0]);
}

static struct workload measure(const struct share *whole)
{
    int64_t rows = result_rows(whole->call);
    int64_t tiles = DIV_CEIL(rows, TILE_MAX_ROWS);
    int64_t tile_rows = rows / MAX(tiles, 1);
    struct panel_costs costs = row_tile_costs(whole, tile_rows);
    return (struct workload){tiles * block_panel_count(&whole->call->attrs->blocks),
                             costs.reading + (double)tile_rows * costs.row, costs.claim};
}

static void compute(const struct share *share)
{
    const struct call *call = share->call;
    int64_t panels = block_panel_count(&call->attrs->blocks);
    struct walk walk;
    block_product_walk(&walk, call, false);
    int64_t tiles = DIV_CEIL(walk.rows, TILE_MAX_ROWS);

    for (int64_t t = share->begin / panels; t * panels < share->end; t++) {
        int64_t first = walk.rows * t / tiles;
        int64_t end = walk.rows * (t + 1) / tiles;
        struct row_tile tile = {.matrix = call->in[1].data, .bias = call->in[2].data};
        for (walk_seek(&walk, first); tile.rows < end - first; walk_next(&walk))
            row_tile_add(&tile, &walk);

        row_tile_multiply(share, &tile, MAX(share->begin - t * panels, 0),
                          MIN(share->end - t * panels, panels));
    }
}

void block_linear_run(const struct block_isa *isa, const struct launch *launch)
{
    stream_run_with(&(struct driver){measure, compute}, NULL, launch,
                    &isa->multipliers[launch->calls->attrs->blocks.type]);
}
