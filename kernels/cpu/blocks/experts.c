/* experts.c: block_experts. Rows that choose the same expert go into the same tiles.
 *
 * What the work costs depends on the choices, so units are only fractions of it. Each share groups
 * the rows in the same way, lays the panels of all the tiles end to end on a line of cost, and
 * computes its own fraction of that line. */
#include <string.h>

#include "kernels/cpu/blocks/row_tile.h"

#define MAX_EXPERTS 4096

/* More rows than this are grouped in several turns. */
#define GROUPED_ROWS 16384

/* A list of rows for each expert, and one for the rows that name none. */
struct expert_groups {
    struct expert_group {
        int32_t count, last;
    } of[MAX_EXPERTS + 1];
    int32_t previous[GROUPED_ROWS];
};
_Static_assert(TILE_SCRATCH_BYTES + sizeof(struct expert_groups) <= SCRATCH_BYTES, "both must fit");

struct expert_turn {
    const struct share *share;
    struct expert_groups *groups;
    struct walk walk;
    int64_t first_row;

    int64_t reading_cost; /* of a panel, in that of multiplying it with a row */
    int64_t begin, end;   /* the share's part of the line, counted from the next tile's start */
};

bool block_experts_accepts(const struct call *signature)
{
    return has_float_rows(&signature->in[0]) && has_float_rows(&signature->out[0]) &&
           signature->attrs->blocks.count <= MAX_EXPERTS;
}

static struct workload measure(const struct share *whole)
{
    const struct block_matrix *matrix = &whole->call->attrs->blocks;
    int64_t rows = result_rows(whole->call);
    int64_t tile_rows = MIN(rows / matrix->count + 1, TILE_MAX_ROWS);
    struct panel_costs costs = row_tile_costs(whole, tile_rows);
    return (struct workload){rows * block_panel_count(matrix),
                             costs.reading / (double)tile_rows + costs.row, costs.claim};
}

static void group_rows(struct expert_turn *turn, int32_t experts)
{
    struct expert_groups *groups = turn->groups;
    memset(groups->of, 0, (size_t)(experts + 1) * sizeof *groups->of);

    walk_seek(&turn->walk, turn->first_row);
    for (int32_t row = 0; row < GROUPED_ROWS && turn->walk.left > 0; row++) {
        struct expert_group *group = &groups->of[block_chosen_matrix(&turn->walk, experts)];
        groups->previous[row] = group->last;
        *group = (struct expert_group){group->count + 1, row};
        walk_next(&turn->walk);
    }
}

/* Takes a row out of a group. */
static int64_t take_row(const struct expert_turn *turn, struct expert_group *group)
{
    int32_t row = group->last;
    *group = (struct expert_group){group->count - 1, turn->groups->previous[row]};
    return turn->first_row + row;
}

static void find_part_of_line(struct expert_turn *turn, const struct block_matrix *matrix)
{
    int64_t cost = 0;
    for (int32_t expert = 0; expert < matrix->count; expert++) {
        int64_t rows = turn->groups->of[expert].count;
        cost += rows + DIV_CEIL(rows, TILE_MAX_ROWS) * turn->reading_cost;
    }

    double length = (double)(cost * block_panel_count(matrix));
    double units = (double)(turn->walk.rows * block_panel_count(matrix));
    turn->begin = (int64_t)((double)turn->share->begin / units * length);
    turn->end = (int64_t)((double)turn->share->end / units * length);
}

static void multiply_next_tile(struct expert_turn *turn, int32_t expert)
{
    const struct call *call = turn->share->call;
    const struct block_matrix *matrix = &call->attrs->blocks;
    struct expert_group *group = &turn->groups->of[expert];
    int64_t panels = block_panel_count(matrix);
    int64_t rows = group->count / DIV_CEIL(group->count, TILE_MAX_ROWS);

    int64_t panel_cost = rows + turn->reading_cost;
    int64_t begin = MAX(turn->begin / panel_cost, 0);
    int64_t end = MIN(turn->end / panel_cost, panels);
    turn->begin -= panels * panel_cost;
    turn->end -= panels * panel_cost;

    const uint8_t *matrices = call->in[1].data;
    struct row_tile tile = {.matrix =
                                matrices + (size_t)(expert * panels) * block_panel_bytes(matrix)};
    for (int64_t i = 0; i < rows; i++) {
        int64_t row = take_row(turn, group);
        if (begin < end) {
            walk_seek(&turn->walk, row);
            row_tile_add(&tile, &turn->walk);
        }
    }
    if (begin < end)
        row_tile_multiply(turn->share, &tile, begin, end);
}

static void zero_rows(struct expert_turn *turn, struct expert_group *group)
{
    while (group->count > 0) {
        walk_seek(&turn->walk, take_row(turn, group));
        memset(row_address(&turn->walk.row[BLOCK_VIEW_Y], 0), 0,
               (size_t)turn->walk.length * sizeof(float));
    }
}

static void compute(const struct share *share)
{
    const struct block_matrix *matrix = &share->call->attrs->blocks;
    struct panel_costs costs = row_tile_costs(share, 1);
    struct expert_turn turn = {
        .share = share,
        .groups = (struct expert_groups *)((char *)share->scratch + TILE_SCRATCH_BYTES),
        .reading_cost = (int64_t)(costs.reading / costs.row),
    };
    block_product_walk(&turn.walk, share->call, true);

    for (; turn.first_row < turn.walk.rows; turn.first_row += GROUPED_ROWS) {
        group_rows(&turn, matrix->count);
        find_part_of_line(&turn, matrix);
        for (int32_t expert = 0; expert < matrix->count && turn.end > 0; expert++)
            while (turn.groups->of[expert].count > 0)
                multiply_next_tile(&turn, expert);

        if (share->begin == 0)
            zero_rows(&turn, &turn.groups->of[matrix->count]);
    }
}

void block_experts_run(const struct block_isa *isa, const struct launch *launch)
{
    stream_run_with(&(struct driver){measure, compute}, NULL, launch,
                    &isa->multipliers[launch->calls->attrs->blocks.type]);
}
