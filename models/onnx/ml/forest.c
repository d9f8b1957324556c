/* forest.c: turns a forest into the tables of kernels/classic.h.
 *
 * The values that a feature is compared with become its cuts. Each branch then becomes a fork,
 * which asks whether a bin lies in a range, or for a set of bins a balanced tree of forks. */
#include "models/onnx/ml/forest.h"

#include <inttypes.h>
#include <math.h>

#include "base/macros.h"
#include "graph/ops/classic.h"

struct threshold {
    int64_t feature;
    double value;
};

struct fork {
    uint32_t column, low, span;
    int32_t links[2]; /* as a branch's, since fork i is the first of branch i */
};

struct forest_lowering {
    struct graph *graph;
    struct forest *forest;

    struct column *columns;
    double *cuts;
    int32_t column_count, cut_count;

    struct fork *forks;
    int32_t fork_count;
};

#define NEW(lowering, type, count) FOREST_NEW((lowering)->graph, (lowering)->forest, type, count)

void *forest_alloc(struct graph *graph, struct forest *forest, int64_t count, size_t element_bytes)
{
    if (count > FOREST_MAX_COUNT)
        graph_fail(graph, ST_TOO_LARGE, "its trees have over %d nodes or weights",
                   FOREST_MAX_COUNT);
    if (!graph_is_ok(graph))
        return NULL;

    void *memory = arena_calloc(&forest->arena, (size_t)count, element_bytes);
    if (!memory)
        graph_fail(graph, ST_UNAVAILABLE, "out of memory");
    return memory;
}

static bool check_indices(struct graph *graph, const struct forest *forest)
{
    if (forest->target_count < 1 || forest->target_count > INT32_MAX)
        graph_fail(graph, ST_INVALID, "it cannot have %" PRId64 " targets", forest->target_count);

    for (const struct vote *vote = forest->votes; vote < forest->votes + forest->vote_count; vote++)
        if (vote->target < 0 || vote->target >= forest->target_count)
            graph_fail(graph, ST_INVALID,
                       "a leaf has a weight for target %" PRId64 ", but there are %" PRId64,
                       vote->target, forest->target_count);

    for (int32_t i = 0; i < forest->branch_count; i++)
        if (forest->branches[i].feature < 0 || forest->branches[i].feature >= INT32_MAX)
            graph_fail(graph, ST_INVALID, "a node tests feature %" PRId64 ", which is out of range",
                       forest->branches[i].feature);
    return graph_is_ok(graph);
}

/* Cuts */

static int compare_cuts(const void *a, const void *b)
{
    const struct threshold *x = a, *y = b;
    if (x->feature != y->feature)
        return x->feature < y->feature ? -1 : 1;
    return (x->value > y->value) - (x->value < y->value);
}

/* Nothing compares with NaN, so any cut will do in its place: it only gives its feature a column.
 */
static struct threshold *list_cuts(struct forest_lowering *lowering, int64_t *count)
{
    const struct forest *forest = lowering->forest;
    *count = 0;
    for (int32_t i = 0; i < forest->branch_count; i++)
        *count += MAX(forest->branches[i].value_count, 1);

    struct threshold *cuts = NEW(lowering, struct threshold, *count), *next = cuts;
    for (int32_t i = 0; cuts && i < forest->branch_count; i++) {
        const struct tree_branch *branch = &forest->branches[i];
        for (int64_t j = 0; j < MAX(branch->value_count, 1); j++) {
            bool is_number = j < branch->value_count && !isnan(branch->values[j]);
            *next++ = (struct threshold){branch->feature, is_number ? branch->values[j] : 0};
        }
    }
    return cuts;
}

/* Also makes room for the forks, of which a branch needs at most two for each cut, and one more. */
static bool find_columns(struct forest_lowering *lowering)
{
    int64_t count;
    struct threshold *cuts = list_cuts(lowering, &count);
    lowering->columns = NEW(lowering, struct column, lowering->forest->branch_count);
    lowering->cuts = NEW(lowering, double, count);
    lowering->forks = NEW(lowering, struct fork, 2 * count + lowering->forest->branch_count);
    if (!cuts || !lowering->columns || !lowering->cuts || !lowering->forks)
        return false;

    qsort(cuts, (size_t)count, sizeof *cuts, compare_cuts);
    for (int64_t i = 0; i < count; i++) {
        if (i == 0 || cuts[i].feature != cuts[i - 1].feature)
            lowering->columns[lowering->column_count++] =
                (struct column){(int32_t)cuts[i].feature, lowering->cut_count, 0};
        else if (cuts[i].value == cuts[i - 1].value)
            continue;

        lowering->columns[lowering->column_count - 1].cut_count++;
        lowering->cuts[lowering->cut_count++] = cuts[i].value;
    }
    return true;
}

static int compare_with_column(const void *feature, const void *column)
{
    int64_t x = *(const int64_t *)feature, y = ((const struct column *)column)->feature;
    return (x > y) - (x < y);
}

static uint32_t column_of(const struct forest_lowering *lowering, int64_t feature)
{
    const struct column *column =
        bsearch(&feature, lowering->columns, (size_t)lowering->column_count, sizeof *column,
                compare_with_column);
    return (uint32_t)(column - lowering->columns);
}

static uint32_t bin_in(const struct forest_lowering *lowering, uint32_t column, double value)
{
    const struct column *own = &lowering->columns[column];
    return (uint32_t)bin_of(value, lowering->cuts + own->first_cut, own->cut_count);
}

/* Forks */

/* Makes fork `at` like the draft, but for whether the bin is one of those, which ascend. */
static void test_members(struct forest_lowering *lowering, int32_t at, struct fork draft,
                         const uint32_t *bins, int64_t count)
{
    struct fork *fork = &lowering->forks[at];
    *fork = draft;
    if (count == 0) {
        fork->links[0] = fork->links[1];
    } else if (count == 1) {
        fork->low = bins[0];
    } else {
        int64_t half = count / 2;
        fork->span = bins[half - 1];
        fork->links[0] = lowering->fork_count++;
        fork->links[1] = lowering->fork_count++;
        test_members(lowering, fork->links[0], draft, bins, half);
        test_members(lowering, fork->links[1], draft, bins + half, count - half);
    }
}

static int compare_bins(const void *a, const void *b)
{
    uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
    return (x > y) - (x < y);
}

static void lower_set(struct forest_lowering *lowering, int32_t at, struct fork draft, bool has_nan)
{
    const struct tree_branch *branch = &lowering->forest->branches[at];
    uint32_t *bins = NEW(lowering, uint32_t, branch->value_count + 1);
    if (!bins)
        return;

    int64_t count = 0;
    if (has_nan)
        bins[count++] = BIN_OF_NAN;
    for (int64_t i = 0; i < branch->value_count; i++)
        if (!isnan(branch->values[i]))
            bins[count++] = bin_in(lowering, draft.column, branch->values[i]);
    qsort(bins, (size_t)count, sizeof *bins, compare_bins);

    int64_t distinct = 0;
    for (int64_t i = 0; i < count; i++)
        if (i == 0 || bins[i] != bins[i - 1])
            bins[distinct++] = bins[i];
    test_members(lowering, at, draft, bins, distinct);
}

static void lower_branch(struct forest_lowering *lowering, int32_t at)
{
    const struct tree_branch *branch = &lowering->forest->branches[at];
    enum tree_test comparison = branch->comparison;
    bool is_order = comparison < COMPARE_EQUAL && !isnan(branch->values[0]);

    /* Each test for "greater" or "not equal" is the opposite of another. NaN is not equal to any.
     */
    bool is_opposite =
        comparison == COMPARE_NOT_EQUAL || (is_order && comparison >= COMPARE_GREATER_EQUAL);
    bool has_nan = comparison != COMPARE_NOT_EQUAL && branch->holds_for_nan != is_opposite;
    struct fork fork = {.column = column_of(lowering, branch->feature),
                        .links = {branch->links[is_opposite], branch->links[!is_opposite]}};
    if (!is_order) {
        lower_set(lowering, at, fork, has_nan);
        return;
    }

    bool has_cut = comparison == COMPARE_LESS_EQUAL || comparison == COMPARE_GREATER;
    fork.low = has_nan ? BIN_OF_NAN : BIN_OF_NAN + 1;
    fork.span = bin_in(lowering, fork.column, branch->values[0]) - !has_cut - fork.low;
    lowering->forks[at] = fork;
}

/* Depths */

/* The forks, each before those that it links to. NULL if there is no such order. */
static const int32_t *order_forks(struct forest_lowering *lowering)
{
    const struct fork *forks = lowering->forks;
    int32_t *order = NEW(lowering, int32_t, lowering->fork_count);
    int32_t *parents_left = NEW(lowering, int32_t, lowering->fork_count);
    if (!order || !parents_left)
        return NULL;

    for (int32_t i = 0; i < lowering->fork_count; i++)
        for (int side = 0; side < 2; side++)
            if (forks[i].links[side] >= 0)
                parents_left[forks[i].links[side]]++;

    int32_t count = 0;
    for (int32_t i = 0; i < lowering->fork_count; i++)
        if (parents_left[i] == 0)
            order[count++] = i;

    for (int32_t i = 0; i < count; i++) {
        for (int side = 0; side < 2; side++) {
            int32_t link = forks[order[i]].links[side];
            if (link >= 0 && --parents_left[link] == 0)
                order[count++] = link;
        }
    }

    if (count == lowering->fork_count)
        return order;
    graph_fail(lowering->graph, ST_INVALID, "the nodes of a tree form a cycle");
    return NULL;
}

static int32_t depth_of(const int32_t *depths, int32_t link)
{
    return link >= 0 ? depths[link] : 0;
}

/* Also adds them up. */
static struct value *build_depths(struct forest_lowering *lowering, int64_t *sum)
{
    const struct forest *forest = lowering->forest;
    const int32_t *order = order_forks(lowering);
    int32_t *below = NEW(lowering, int32_t, lowering->fork_count);
    int32_t *depths = NEW(lowering, int32_t, forest->tree_count);
    if (!order || !below || !depths)
        return &lowering->graph->dummy;

    for (int32_t i = lowering->fork_count - 1; i >= 0; i--) {
        const int32_t *links = lowering->forks[order[i]].links;
        below[order[i]] = 1 + MAX(depth_of(below, links[0]), depth_of(below, links[1]));
    }
    for (int32_t tree = 0; tree < forest->tree_count; tree++)
        *sum += depths[tree] = depth_of(below, forest->roots[tree]);
    return copy_numbers(lowering->graph, DT_I32, depths, (struct shape){1, {forest->tree_count}});
}

/* Tables */

/* The roots come first, and then a pair of nodes for what each fork links to. */
static struct value *build_nodes(struct forest_lowering *lowering)
{
    uint32_t roots = (uint32_t)lowering->forest->tree_count;
    uint32_t count = roots + 2 * (uint32_t)lowering->fork_count;
    struct blob *blob = blob_create(count * sizeof(struct tree_node));

    for (uint32_t at = 0; blob && at < count; at++) {
        struct tree_node *node = (struct tree_node *)blob->data + at;
        int32_t link = at < roots ? lowering->forest->roots[at]
                                  : lowering->forks[(at - roots) / 2].links[(at - roots) % 2];
        if (link < 0) {
            *node = (struct tree_node){0, (uint32_t)~link, SPAN_OF_LEAF, at};
        } else {
            const struct fork *fork = &lowering->forks[link];
            *node =
                (struct tree_node){fork->column, fork->low, fork->span, roots + 2 * (uint32_t)link};
        }
    }

    struct value *nodes =
        graph_constant(lowering->graph, DT_U32, &(struct shape){2, {count, 4}}, blob);
    blob_release(&blob);
    return nodes;
}

/* Sorts the votes by leaf, and gives a leaf that has none a vote that changes nothing. Returns the
 * most that one leaf has. */
static int64_t build_votes(struct forest_lowering *lowering, enum dtype dtype,
                           struct value **inputs)
{
    const struct forest *forest = lowering->forest;
    int64_t room = (int64_t)forest->vote_count + forest->leaf_count;
    int32_t *counts = NEW(lowering, int32_t, forest->leaf_count);
    int32_t *starts = NEW(lowering, int32_t, forest->leaf_count + 1);
    int32_t *targets = NEW(lowering, int32_t, room);
    void *weights = NEW(lowering, double, room);
    if (!counts || !starts || !targets || !weights)
        return 0;

    int32_t most = 1;
    for (int32_t i = 0; i < forest->vote_count; i++)
        counts[forest->votes[i].leaf]++;
    for (int32_t leaf = 0; leaf < forest->leaf_count; leaf++) {
        starts[leaf + 1] = starts[leaf] + MAX(counts[leaf], 1);
        element_store_double(weights, dtype, starts[leaf], forest->combine == FN_ADD ? 0 : NAN);
        most = MAX(most, counts[leaf]);
    }

    for (const struct vote *vote = forest->votes; vote < forest->votes + forest->vote_count;
         vote++) {
        int32_t at = starts[vote->leaf + 1] - counts[vote->leaf]--;
        targets[at] = (int32_t)vote->target;
        element_store_double(weights, dtype, at, vote->weight);
    }

    struct graph *graph = lowering->graph;
    struct shape votes = {1, {starts[forest->leaf_count]}};
    inputs[TREE_STARTS] =
        copy_numbers(graph, DT_I32, starts, (struct shape){1, {forest->leaf_count + 1}});
    inputs[TREE_TARGETS] = copy_numbers(graph, DT_I32, targets, votes);
    inputs[TREE_WEIGHTS] = copy_numbers(graph, dtype, weights, votes);
    return most;
}

static struct value *build_bins(struct forest_lowering *lowering, struct value *x)
{
    struct graph *graph = lowering->graph;
    int32_t count = lowering->column_count;
    int64_t width = count > 0 ? lowering->columns[count - 1].feature + 1 : 0;
    struct value row = {.name = "the row that its trees test",
                        .shape = {1, {dim_constant(graph->dims, width)}}};
    graph_require(graph, dim_less_equal(graph->dims, row.shape.at[0], dims_from_end(&x->shape, -1)),
                  x, &row, "it has too few features");

    return build_bucketize(
        graph, x, copy_numbers(graph, DT_I32, lowering->columns, (struct shape){2, {count, 3}}),
        copy_numbers(graph, DT_F64, lowering->cuts, (struct shape){1, {lowering->cut_count}}));
}

struct value *build_forest(struct graph *graph, struct forest *forest, struct value *x)
{
    struct forest_lowering lowering = {
        .graph = graph, .forest = forest, .fork_count = forest->branch_count};
    if (!graph_is_ok(graph) || !check_indices(graph, forest) || !find_columns(&lowering))
        return &graph->dummy;

    for (int32_t i = 0; i < forest->branch_count; i++)
        lower_branch(&lowering, i);

    struct tree_attrs attrs = {.combine = forest->combine};
    struct value *inputs[TREE_WEIGHTS + 1];
    inputs[TREE_BINS] = build_bins(&lowering, x);
    inputs[TREE_DEPTHS] = build_depths(&lowering, &attrs.steps);
    inputs[TREE_NODES] = build_nodes(&lowering);
    attrs.steps += forest->tree_count * build_votes(&lowering, x->dtype, inputs);
    return graph_is_ok(graph) ? build_tree_ensemble(graph, inputs, forest->target_count, attrs)
                              : &graph->dummy;
}
