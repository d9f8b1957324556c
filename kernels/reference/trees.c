/* trees.c: walks one tree after another, for one row after another. */
#include <math.h>

#include "kernels/classic.h"
#include "kernels/reference/reference.h"

void reference_bucketize(const struct call *call)
{
    const struct column *columns = call->in[1].data;
    const double *cuts = call->in[2].data;

    struct walk walk;
    for (walk_rows(&walk, call); walk.left > 0; walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            double number = row_load(&walk.row[1], columns[i].feature);
            row_store_int(&walk.row[0], i,
                          bin_of(number, cuts + columns[i].first_cut, columns[i].cut_count));
        }
    }
}

void tally_begin(const struct call *call, const struct row *y, int64_t length)
{
    for (int64_t i = 0; i < length; i++)
        row_store(y, i, call->attrs->trees.combine == FN_ADD ? 0 : NAN);
}

void tally_leaf(const struct call *call, const struct row *y, uint32_t leaf)
{
    enum function combine = call->attrs->trees.combine;
    const int32_t *starts = call->in[TREE_STARTS].data, *targets = call->in[TREE_TARGETS].data;
    struct row weights = row_at(&call->in[TREE_WEIGHTS], 0);

    for (int32_t vote = starts[leaf]; vote < starts[leaf + 1]; vote++) {
        double so_far = row_load(y, targets[vote]), weight = row_load(&weights, vote);
        row_store(y, targets[vote],
                  combine == FN_ADD   ? so_far + weight
                  : combine == FN_MIN ? fmin(so_far, weight)
                                      : fmax(so_far, weight));
    }
}

void tally_end(const struct call *call, const struct row *y, int64_t length)
{
    for (int64_t i = 0; i < length && call->attrs->trees.combine != FN_ADD; i++)
        if (isnan(row_load(y, i)))
            row_store(y, i, 0);
}

static uint32_t find_leaf(const struct tree_node *nodes, int64_t tree, const struct row *bins)
{
    const struct tree_node *node = &nodes[tree];
    while (node->span != SPAN_OF_LEAF)
        node = &nodes[tree_step(node, (uint32_t)row_load_int(bins, node->column))];
    return node->low;
}

void reference_tree_ensemble(const struct call *call)
{
    struct walk walk;
    for (walk_rows(&walk, call); walk.left > 0; walk_next(&walk)) {
        const struct row *y = &walk.row[0];
        tally_begin(call, y, walk.length);
        for (int64_t tree = 0; tree < call->in[TREE_DEPTHS].shape.dims[0]; tree++)
            tally_leaf(call, y, find_leaf(call->in[TREE_NODES].data, tree, &walk.row[1]));
        tally_end(call, y, walk.length);
    }
}
