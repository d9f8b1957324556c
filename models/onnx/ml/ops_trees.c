/* ops_trees.c: reads the two forms in which ai.onnx.ml has tree ensembles. */
#include <inttypes.h>
#include <math.h>

#include "base/macros.h"
#include "models/onnx/ml/forest.h"
#include "models/onnx/ml/scores.h"

/* What both forms have for each node. */
struct node_lists {
    struct list features, modes, values, links[2], holds_for_nan;
};

static bool read_node_lists(struct import *import, struct node_lists *nodes)
{
    nodes->features = attribute_ints(import, "nodes_featureids");
    nodes->links[0] = attribute_ints(import, "nodes_truenodeids");
    nodes->links[1] = attribute_ints(import, "nodes_falsenodeids");
    nodes->holds_for_nan = attribute_ints(import, "nodes_missing_value_tracks_true");
    attribute_ignore(import, "nodes_hitrates");
    attribute_ignore(import, "nodes_hitrates_as_tensor");

    int64_t count = nodes->modes.count;
    return require_given(import, nodes->modes) && require_numbers(import, nodes->values) &&
           require_count(import, nodes->features, count) &&
           require_count(import, nodes->values, count) &&
           require_count(import, nodes->links[0], count) &&
           require_count(import, nodes->links[1], count) &&
           (nodes->holds_for_nan.count == 0 || require_count(import, nodes->holds_for_nan, count));
}

static const double *as_doubles(struct import *import, struct forest *forest, struct list list)
{
    double *numbers = FOREST_NEW(import->graph, forest, double, list.count);
    for (int64_t i = 0; numbers && i < list.count; i++)
        numbers[i] = list_number(list, i);
    return numbers;
}

/* But for its comparison and its links. */
static struct tree_branch branch_at(const struct node_lists *nodes, const double *values, int64_t i)
{
    return (struct tree_branch){
        .feature = list_int(nodes->features, i),
        .values = &values[i],
        .value_count = 1,
        .holds_for_nan = nodes->holds_for_nan.count > 0 && list_int(nodes->holds_for_nan, i) != 0,
    };
}

/* Numbered as TreeEnsemble has them. */
enum aggregate {
    AGGREGATE_AVERAGE,
    AGGREGATE_SUM,
    AGGREGATE_MIN,
    AGGREGATE_MAX,
};

/* Also frees the forest. */
static struct value *aggregate_votes(struct import *import, struct forest *forest,
                                     enum aggregate aggregate)
{
    static const enum function functions[] = {FN_ADD, FN_ADD, FN_MIN, FN_MAX};
    forest->combine = functions[aggregate];

    struct graph *graph = import->graph;
    struct value *x = import_features(import, import->in[0]->dtype == DT_F64 ? DT_F64 : DT_F32);
    struct value *y = build_forest(graph, forest, x);
    arena_fini(&forest->arena);
    return aggregate == AGGREGATE_AVERAGE ? with_number(graph, FN_DIV, y, forest->tree_count) : y;
}

/* TreeEnsembleRegressor and TreeEnsembleClassifier know a node by its tree's id and its own. */

struct node_id {
    int64_t tree, node;
    int32_t position; /* in the lists */
    int32_t link;
};

struct id_reader {
    struct import *import;
    struct forest *forest;
    struct node_lists nodes;
    struct list trees, ids;
    struct node_id *sorted;
};

static int compare_ids(const void *a, const void *b)
{
    const struct node_id *x = a, *y = b;
    if (x->tree != y->tree)
        return x->tree < y->tree ? -1 : 1;
    return (x->node > y->node) - (x->node < y->node);
}

static int32_t find_link(const struct id_reader *reader, int64_t tree, int64_t node)
{
    const struct node_id *found =
        bsearch(&(struct node_id){.tree = tree, .node = node}, reader->sorted,
                (size_t)reader->ids.count, sizeof *found, compare_ids);
    if (!found)
        graph_fail(reader->import->graph, ST_INVALID, "tree %" PRId64 " has no node %" PRId64, tree,
                   node);
    return found ? found->link : 0;
}

static enum tree_test read_comparison(struct import *import, struct text mode)
{
    static const char *const names[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                        "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (text_equals(mode, names[i]))
            return (enum tree_test)i;

    graph_fail(import->graph, ST_INVALID, "a node has the unknown mode '%.*s'",
               (int)MIN(mode.length, 40), mode.length > 0 ? mode.bytes : "");
    return COMPARE_EQUAL;
}

static bool is_leaf(const struct id_reader *reader, int64_t position)
{
    return text_equals(list_text(reader->nodes.modes, position), "LEAF");
}

/* Numbers the branches and the leaves in the file's order, and sorts the ids. */
static bool index_nodes(struct id_reader *reader)
{
    struct forest *forest = reader->forest;
    struct node_id *ids = reader->sorted;
    for (int32_t i = 0; i < reader->ids.count; i++)
        ids[i] =
            (struct node_id){list_int(reader->trees, i), list_int(reader->ids, i), i,
                             is_leaf(reader, i) ? ~forest->leaf_count++ : forest->branch_count++};

    qsort(ids, (size_t)reader->ids.count, sizeof *ids, compare_ids);
    for (int32_t i = 1; i < reader->ids.count; i++)
        if (compare_ids(&ids[i - 1], &ids[i]) == 0)
            graph_fail(reader->import->graph, ST_INVALID,
                       "tree %" PRId64 " has node %" PRId64 " twice", ids[i].tree, ids[i].node);
    return graph_is_ok(reader->import->graph);
}

/* A tree's root is its first node in the file, and the trees are in the order of their roots. */
static void read_roots(struct id_reader *reader)
{
    struct forest *forest = reader->forest;
    int64_t count = reader->ids.count;
    bool *is_root = FOREST_NEW(reader->import->graph, forest, bool, count);
    forest->roots = FOREST_NEW(reader->import->graph, forest, int32_t, count);
    if (!is_root || !forest->roots)
        return;

    for (int64_t i = 0; i < count;) {
        int32_t first = INT32_MAX;
        for (int64_t tree = reader->sorted[i].tree; i < count && reader->sorted[i].tree == tree;
             i++)
            first = MIN(first, reader->sorted[i].position);
        is_root[first] = true;
    }
    for (int64_t i = 0; i < count; i++)
        if (is_root[i])
            forest->roots[forest->tree_count++] =
                find_link(reader, list_int(reader->trees, i), list_int(reader->ids, i));
}

static void read_branches(struct id_reader *reader)
{
    struct forest *forest = reader->forest;
    const struct node_lists *nodes = &reader->nodes;
    const double *values = as_doubles(reader->import, forest, nodes->values);
    forest->branches =
        FOREST_NEW(reader->import->graph, forest, struct tree_branch, forest->branch_count);

    for (int64_t i = 0; values && forest->branches && i < reader->ids.count; i++) {
        const struct node_id *id = &reader->sorted[i];
        if (id->link < 0)
            continue;

        struct tree_branch *branch = &forest->branches[id->link];
        *branch = branch_at(nodes, values, id->position);
        branch->comparison = read_comparison(reader->import, list_text(nodes->modes, id->position));
        for (int side = 0; side < 2; side++)
            branch->links[side] =
                find_link(reader, id->tree, list_int(nodes->links[side], id->position));
    }
}

/* From opset 3 on, each list of floats may be a tensor instead, which can hold FP64. */
static struct list attribute_reals(struct import *import, const char *name)
{
    struct list tensor =
        attribute_elements(import, graph_text(import->graph, "%s_as_tensor", name));
    require_numbers(import, tensor);
    return either_list(import, attribute_floats(import, name), tensor);
}

/* The names of the votes' attributes start with the word. */
static void read_votes(struct id_reader *reader, const char *word)
{
    struct import *import = reader->import;
    struct graph *graph = import->graph;
    struct forest *forest = reader->forest;
    struct list trees = attribute_ints(import, graph_text(graph, "%s_treeids", word));
    struct list nodes = attribute_ints(import, graph_text(graph, "%s_nodeids", word));
    struct list targets = attribute_ints(import, graph_text(graph, "%s_ids", word));
    struct list weights = attribute_reals(import, graph_text(graph, "%s_weights", word));
    forest->votes = FOREST_NEW(graph, forest, struct vote, trees.count);
    if (!forest->votes || !require_count(import, nodes, trees.count) ||
        !require_count(import, targets, trees.count) ||
        !require_count(import, weights, trees.count))
        return;

    /* Some exporters give branches weights too, which nothing reaches. */
    for (int64_t i = 0; i < trees.count; i++) {
        int32_t link = find_link(reader, list_int(trees, i), list_int(nodes, i));
        if (link < 0)
            forest->votes[forest->vote_count++] =
                (struct vote){~link, list_int(targets, i), list_number(weights, i)};
    }
}

static void read_by_ids(struct import *import, const char *word, struct forest *forest)
{
    struct id_reader reader = {
        .import = import,
        .forest = forest,
        .nodes = {.modes = attribute_strings(import, "nodes_modes"),
                  .values = attribute_reals(import, "nodes_values")},
        .trees = attribute_ints(import, "nodes_treeids"),
        .ids = attribute_ints(import, "nodes_nodeids"),
    };
    int64_t count = reader.nodes.modes.count;
    if (!read_node_lists(import, &reader.nodes) || !require_count(import, reader.trees, count) ||
        !require_count(import, reader.ids, count))
        return;

    reader.sorted = FOREST_NEW(import->graph, forest, struct node_id, count);
    if (!reader.sorted || !index_nodes(&reader))
        return;
    read_roots(&reader);
    read_branches(&reader);
    read_votes(&reader, word);
}

static struct value *add_base(struct import *import, struct value *y, struct list base)
{
    struct graph *graph = import->graph;
    if (base.count == 0 || !require_count(import, base, dims_from_end(&y->shape, -1)->low))
        return y;
    return build_binary(graph, FN_ADD, y, build_cast(graph, list_constant(graph, base), y->dtype));
}

static void import_regressor(struct import *import)
{
    static const char *const names[] = {"SUM", "AVERAGE", "MIN", "MAX", NULL};
    static const enum aggregate aggregates[] = {AGGREGATE_SUM, AGGREGATE_AVERAGE, AGGREGATE_MIN,
                                                AGGREGATE_MAX};
    struct forest forest = {.target_count = attribute_int(import, "n_targets", 0)};
    read_by_ids(import, "target", &forest);

    enum aggregate aggregate = aggregates[attribute_choice(import, "aggregate_function", names)];
    struct value *y = add_base(import, aggregate_votes(import, &forest, aggregate),
                               attribute_reals(import, "base_values"));
    y = transform_scores(import->graph, y, attribute_transform(import));
    import->out[0] = build_cast(import->graph, y, DT_F32);
}

/* Of two classes, the trees may score only the second, and exporters write that score as if it were
 * the first's. It is a probability if no weight is negative. */
static void import_classifier(struct import *import)
{
    struct graph *graph = import->graph;
    struct list labels = attribute_labels(import, "classlabels_int64s");
    struct list base = attribute_reals(import, "base_values");
    enum transform transform = attribute_transform(import);
    struct forest forest = {0};
    read_by_ids(import, "class", &forest);

    int64_t voted = forest.vote_count > 0 ? forest.votes[0].target : 0;
    bool has_one_score = labels.count == 2, is_probability = true;
    for (int32_t i = 0; i < forest.vote_count; i++) {
        has_one_score &= forest.votes[i].target == voted;
        is_probability &= forest.votes[i].weight >= 0;
    }

    bool has_one_column = has_one_score && voted == 0;
    forest.target_count = has_one_column ? 1 : labels.count;
    if (has_one_column && base.count == 2)
        base.count = 1;

    struct value *y = add_base(import, aggregate_votes(import, &forest, AGGREGATE_SUM), base);
    set_prediction(import,
                   has_one_score ? pick_of_two(graph, y, is_probability ? 0.5 : 0, labels)
                                 : pick_labels(graph, y, labels),
                   has_one_column ? score_two_classes(graph, y, transform, is_probability)
                                  : transform_scores(graph, y, transform));
}

/* TreeEnsemble knows a node by its place, in one list of branches and one of leaves. */

static int32_t check_link(struct import *import, const struct forest *forest, int64_t index,
                          bool is_leaf)
{
    int32_t count = is_leaf ? forest->leaf_count : forest->branch_count;
    if (index >= 0 && index < count)
        return is_leaf ? ~(int32_t)index : (int32_t)index;

    graph_fail(import->graph, ST_INVALID, "it refers to %s %" PRId64 ", but has %" PRId32,
               is_leaf ? "leaf" : "node", index, count);
    return 0;
}

static int check_number(struct import *import, const char *name, int64_t number, int last)
{
    if (number >= 0 && number <= last)
        return (int)number;
    graph_fail(import->graph, ST_INVALID, "attribute '%s' has %" PRId64 ", but must be 0 to %d",
               name, number, last);
    return 0;
}

static void read_leaves(struct import *import, struct forest *forest)
{
    struct list targets = attribute_ints(import, "leaf_targetids");
    struct list weights = attribute_elements(import, "leaf_weights");
    forest->votes = FOREST_NEW(import->graph, forest, struct vote, targets.count);
    if (!forest->votes || !require_numbers(import, weights) ||
        !require_count(import, weights, targets.count))
        return;

    forest->leaf_count = forest->vote_count = (int32_t)targets.count;
    for (int32_t i = 0; i < forest->leaf_count; i++)
        forest->votes[i] = (struct vote){i, list_int(targets, i), list_number(weights, i)};
}

/* The sets are in the order of their branches, and each ends with a NaN. */
static void read_members(struct import *import, struct forest *forest)
{
    struct list list = attribute_elements(import, "membership_values");
    const double *members = require_numbers(import, list) ? as_doubles(import, forest, list) : NULL;

    int64_t next = 0;
    for (int32_t i = 0; members && i < forest->branch_count; i++) {
        struct tree_branch *branch = &forest->branches[i];
        if (branch->comparison != COMPARE_MEMBER)
            continue;
        if (next >= list.count) {
            graph_fail(import->graph, ST_INVALID, "attribute '%s' has too few sets", list.name);
            return;
        }

        branch->values = &members[next];
        for (branch->value_count = 0; next < list.count && !isnan(members[next++]);)
            branch->value_count++;
    }
}

static void read_by_places(struct import *import, struct forest *forest)
{
    struct node_lists nodes = {.modes = attribute_elements(import, "nodes_modes"),
                               .values = attribute_elements(import, "nodes_splits")};
    struct list roots = attribute_ints(import, "tree_roots");
    struct list are_leaves[] = {attribute_ints(import, "nodes_trueleafs"),
                                attribute_ints(import, "nodes_falseleafs")};
    int64_t count = nodes.modes.count;
    read_leaves(import, forest);
    if (!read_node_lists(import, &nodes) || !require_numbers(import, nodes.modes) ||
        !require_given(import, roots) || !require_count(import, are_leaves[0], count) ||
        !require_count(import, are_leaves[1], count))
        return;

    const double *values = as_doubles(import, forest, nodes.values);
    forest->branches = FOREST_NEW(import->graph, forest, struct tree_branch, count);
    forest->roots = FOREST_NEW(import->graph, forest, int32_t, roots.count);
    if (!values || !forest->branches || !forest->roots)
        return;

    forest->branch_count = (int32_t)count;
    for (int64_t i = 0; i < count; i++) {
        struct tree_branch *branch = &forest->branches[i];
        *branch = branch_at(&nodes, values, i);
        branch->comparison = (enum tree_test)check_number(import, nodes.modes.name,
                                                          list_int(nodes.modes, i), COMPARE_MEMBER);
        for (int side = 0; side < 2; side++)
            branch->links[side] = check_link(import, forest, list_int(nodes.links[side], i),
                                             list_int(are_leaves[side], i) != 0);
    }

    forest->tree_count = (int32_t)roots.count;
    for (int64_t i = 0; i < roots.count; i++)
        forest->roots[i] = check_link(import, forest, list_int(roots, i), false);
    read_members(import, forest);
}

static int attribute_number(struct import *import, const char *name, int fallback, int last)
{
    return check_number(import, name, attribute_int(import, name, fallback), last);
}

static void import_ensemble(struct import *import)
{
    struct graph *graph = import->graph;
    struct forest forest = {.target_count = attribute_int(import, "n_targets", 0)};
    int aggregate = attribute_number(import, "aggregate_function", AGGREGATE_SUM, AGGREGATE_MAX);
    int transform = attribute_number(import, "post_transform", TRANSFORM_NONE, TRANSFORM_PROBIT);
    if (require_floats(graph, &(struct node){NODE_INPUTS(import->in[0])}))
        read_by_places(import, &forest);

    struct value *y = aggregate_votes(import, &forest, (enum aggregate)aggregate);
    y = transform_scores(graph, y, (enum transform)transform);
    import->out[0] = build_cast(graph, y, import->in[0]->dtype);
}

const struct onnx_op onnx_tree_ops[] = {
    {"TreeEnsemble", 1, 1, import_ensemble, 0},
    {"TreeEnsembleClassifier", 1, 1, import_classifier, 0},
    {"TreeEnsembleRegressor", 1, 1, import_regressor, 0},
    {0},
};
