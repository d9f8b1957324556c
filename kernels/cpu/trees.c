/* trees.c: tree ensembles, with no branch that depends on a test. A unit is a row.
 *
 * A walk down a tree is a chain of loads, and which way it turns cannot be predicted. So a row
 * walks a group of trees at once, a step in each by turns, and the processor overlaps their chains.
 * The rows of a block take the group one after another, while it is in the cache. One row alone
 * thus runs the same code as many. Vectors would not help, since each load would be a gather. */
#include "kernels/classic.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"

/* Enough chains to fill the time of a step, and few enough for their places to stay in registers.
 */
#define GROUP_TREES 10
#define UNROLLED _Pragma("GCC unroll 10")

#define BLOCK_ROWS 128

/* In the time of a product's multiply-adds. */
#define STEP_COST 25.0
#define BIN_COST 300.0

struct row_block {
    struct row y[BLOCK_ROWS], x[BLOCK_ROWS];
    int64_t count;
    int64_t length; /* of y's rows */
};

static void for_each_block(const struct share *share,
                           void (*compute)(const struct call *call, const struct row_block *block))
{
    struct row_block *block = share->scratch;
    struct walk walk;
    walk_rows(&walk, share->call);
    walk_seek(&walk, share->begin);
    block->length = walk.length;

    for (int64_t first = share->begin; first < share->end; first += BLOCK_ROWS) {
        block->count = MIN(share->end - first, BLOCK_ROWS);
        for (int64_t i = 0; i < block->count; i++, walk_next(&walk)) {
            block->y[i] = walk.row[0];
            block->x[i] = walk.row[1];
        }
        compute(share->call, block);
    }
}

static int64_t count_rows(const struct tensor *y)
{
    return shape_elements(&y->shape) / y->shape.dims[y->shape.rank - 1];
}

static bool has_dense_rows(const struct tensor *tensor)
{
    int last = tensor->shape.rank - 1;
    return tensor->strides[last] == 1 || tensor->shape.dims[last] <= 1;
}

/* bucketize */

/* Column by column, so that its cuts stay in the cache, and each search is as long as the last. */
static void bucketize_block(const struct call *call, const struct row_block *block)
{
    for (int64_t i = 0; i < block->length; i++) {
        struct column column = ((const struct column *)call->in[1].data)[i];
        const double *cuts = (const double *)call->in[2].data + column.first_cut;
        for (int64_t row = 0; row < block->count; row++) {
            int32_t *bins = (int32_t *)block->y[row].array + block->y[row].offset;
            bins[i] = bin_of(row_load(&block->x[row], column.feature), cuts, column.cut_count);
        }
    }
}

static struct workload measure_bins(const struct share *whole)
{
    const struct call *call = whole->call;
    return (struct workload){count_rows(&call->out[0]),
                             .unit_cost = BIN_COST * (double)call->in[1].shape.dims[0]};
}

static void compute_bins(const struct share *share)
{
    for_each_block(share, bucketize_block);
}

static bool bucketize_accepts(const struct call *signature)
{
    return has_dense_rows(&signature->out[0]);
}

static enum status bucketize_run(const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure_bins, compute_bins}, NULL, launch, err);
}

const struct kernel bucketize_kernel = {"bucketize", "columns", .accepts = bucketize_accepts,
                                        .run = bucketize_run};

/* tree_ensemble */

struct tree_group {
    const struct tree_node *nodes;
    uint32_t roots[GROUP_TREES]; /* the last is repeated, if there are too few */
    int count;
    int32_t depth;
};

static struct tree_group group_at(const struct call *call, int64_t first)
{
    const struct tensor *depths = &call->in[TREE_DEPTHS];
    struct tree_group group = {.nodes = call->in[TREE_NODES].data,
                               .count = (int)MIN(depths->shape.dims[0] - first, GROUP_TREES)};
    for (int tree = 0; tree < GROUP_TREES; tree++) {
        group.roots[tree] = (uint32_t)(first + MIN(tree, group.count - 1));
        group.depth = MAX(group.depth, ((const int32_t *)depths->data)[group.roots[tree]]);
    }
    return group;
}

/* Most leaves of a lopsided tree lie far above its deepest. So every few steps it looks whether all
 * have arrived, which costs a mispredicted branch, and is not worth that in shallow trees. */
#define BLIND_STEPS 8
#define STEPS_PER_LOOK 2

static inline void find_leaves(const struct tree_group *group, const uint32_t *bins,
                               uint32_t *leaves)
{
    const struct tree_node *nodes = group->nodes, *at[GROUP_TREES];
    UNROLLED
    for (int tree = 0; tree < GROUP_TREES; tree++)
        at[tree] = &nodes[group->roots[tree]];

    for (int32_t step = 1; step <= group->depth; step++) {
        UNROLLED
        for (int tree = 0; tree < GROUP_TREES; tree++)
            at[tree] = &nodes[tree_step(at[tree], bins[at[tree]->column])];

        if (step >= BLIND_STEPS && step % STEPS_PER_LOOK == 0) {
            uint32_t spans = SPAN_OF_LEAF;
            UNROLLED
            for (int tree = 0; tree < GROUP_TREES; tree++)
                spans &= at[tree]->span;
            if (spans == SPAN_OF_LEAF)
                break;
        }
    }

    UNROLLED
    for (int tree = 0; tree < GROUP_TREES; tree++)
        leaves[tree] = at[tree]->low;
}

/* Boosted trees have one vote in a leaf, and mostly one target. */
static inline void add_floats(const struct call *call, const uint32_t *leaves, int count, float *y,
                              int64_t length)
{
    const struct tensor *in = call->in;
    const int32_t *starts = in[TREE_STARTS].data, *targets = in[TREE_TARGETS].data;
    const float *weights = in[TREE_WEIGHTS].data;

    if (in[TREE_WEIGHTS].shape.dims[0] >= in[TREE_STARTS].shape.dims[0]) {
        for (int i = 0; i < count; i++)
            for (int32_t vote = starts[leaves[i]]; vote < starts[leaves[i] + 1]; vote++)
                y[targets[vote]] += weights[vote];
    } else if (length > 1) {
        for (int i = 0; i < count; i++)
            y[targets[leaves[i]]] += weights[leaves[i]];
    } else {
        float sum = *y;
        for (int i = 0; i < count; i++)
            sum += weights[leaves[i]];
        *y = sum;
    }
}

static void walk_block(const struct call *call, const struct row_block *block)
{
    bool adds_floats = call->attrs->trees.combine == FN_ADD && call->out[0].dtype == DT_F32;
    for (int64_t row = 0; row < block->count; row++)
        tally_begin(call, &block->y[row], block->length);

    for (int64_t first = 0; first < call->in[TREE_DEPTHS].shape.dims[0]; first += GROUP_TREES) {
        struct tree_group group = group_at(call, first);
        for (int64_t row = 0; row < block->count; row++) {
            const struct row *y = &block->y[row], *bins = &block->x[row];
            uint32_t leaves[GROUP_TREES];
            find_leaves(&group, (const uint32_t *)bins->array + bins->offset, leaves);

            if (adds_floats)
                add_floats(call, leaves, group.count, (float *)y->array + y->offset, block->length);
            else
                for (int i = 0; i < group.count; i++)
                    tally_leaf(call, y, leaves[i]);
        }
    }

    for (int64_t row = 0; row < block->count; row++)
        tally_end(call, &block->y[row], block->length);
}

static struct workload measure_trees(const struct share *whole)
{
    const struct call *call = whole->call;
    return (struct workload){count_rows(&call->out[0]),
                             .unit_cost = STEP_COST * (double)call->attrs->trees.steps};
}

static void compute_trees(const struct share *share)
{
    for_each_block(share, walk_block);
}

static bool trees_accept(const struct call *signature)
{
    return has_dense_rows(&signature->in[TREE_BINS]) && has_dense_rows(&signature->out[0]);
}

static enum status trees_run(const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure_trees, compute_trees}, NULL, launch, err);
}

const struct kernel tree_ensemble_kernel = {"tree_ensemble", "interleaved", .accepts = trees_accept,
                                            .run = trees_run};
