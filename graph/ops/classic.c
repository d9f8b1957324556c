/* classic.c: ops that turn each row of their first input into another, by tables. */
#include "graph/ops/classic.h"

#include "graph/ir/source.h"

/* couple_pairs stops after a few sweeps, each of which reads every pair four times. */
#define READS_PER_PAIR 16

/* The kernel of score_pairs does so many in the time that other reference kernels take for one. */
#define PRODUCTS_PER_ELEMENT 16

/* Clearing a row of counts takes far less than finding an n-gram. */
#define COUNTS_PER_SEARCH 256

static void infer_as_told(struct graph *graph, struct node *node)
{
    node_set_output(graph, node, 0, node->dtype, &node->shape);
}

static int follow_rows(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims;
    return input == 0 && axis < node->in[0]->shape.rank - 1 ? axis : AXIS_MIXED;
}

/* Completes a draft whose result has a row of that width for each row of its first input. */
static struct value *add_row_op(struct graph *graph, struct node draft, const struct dim *width)
{
    if (!require_axis(graph, draft.in[0], 0))
        return &graph->dummy;

    draft.shape = draft.in[0]->shape;
    draft.shape.at[draft.shape.rank - 1] = width;
    return graph_add(graph, &draft);
}

static const struct dim *times(struct dim_table *dims, const struct dims *shape, int64_t factor)
{
    return dim_mul(dims, dims_elements(dims, shape), dim_constant(dims, factor));
}

/* Trees */

static const struct op op_bucketize = {
    .name = "bucketize",
    .infer = infer_as_told,
    .follow = follow_rows,
};

struct value *build_bucketize(struct graph *graph, struct value *x, struct value *columns,
                              struct value *cuts)
{
    struct node draft = {.op = &op_bucketize, NODE_INPUTS(x, columns, cuts), .dtype = DT_I32};
    return add_row_op(graph, draft, columns->shape.at[0]);
}

static const struct dim *tree_ensemble_flops(struct dim_table *dims, const struct node *node)
{
    const struct dims *y = &node->out[0]->shape;
    const struct dim *steps = dim_constant(dims, node->attrs.kernel.trees.steps);
    return dim_mul(dims, dims_product(dims, y, 0, y->rank - 1),
                   dim_add(dims, steps, dims_from_end(y, -1)));
}

static const struct op op_tree_ensemble = {
    .name = "tree_ensemble",
    .attrs_bytes = sizeof(struct tree_attrs),
    .infer = infer_as_told,
    .follow = follow_rows,
    .flops = tree_ensemble_flops,
};

struct value *build_tree_ensemble(struct graph *graph, struct value *const *inputs,
                                  int64_t target_count, struct tree_attrs attrs)
{
    struct node draft = {.op = &op_tree_ensemble,
                         .in = inputs,
                         .in_count = TREE_WEIGHTS + 1,
                         .attrs.kernel.trees = attrs,
                         .dtype = inputs[TREE_WEIGHTS]->dtype};
    return add_row_op(graph, draft, dim_constant(graph->dims, target_count));
}

/* Tables */

static int lookup_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)node;
    return input == 0 ? axis : AXIS_MIXED;
}

static const struct op op_lookup = {
    .name = "lookup",
    .infer = infer_as_told,
    .follow = lookup_follow,
    .may_fault = true,
};

struct value *build_lookup(struct graph *graph, struct value *x, struct value *keys,
                           struct value *values)
{
    return graph_add(graph, &(struct node){.op = &op_lookup,
                                           NODE_INPUTS(x, keys, values),
                                           .dtype = values->dtype,
                                           .shape = x->shape});
}

static const struct dim *count_ngrams_flops(struct dim_table *dims, const struct node *node)
{
    const struct dims *tokens = &node->in[0]->shape;
    const struct dim *spacings =
        dim_min(dims, dims_from_end(tokens, -1),
                dim_constant(dims, node->attrs.kernel.ngrams.most_spacing));
    const struct dim *clearing = dim_div(dims, dims_elements(dims, &node->out[0]->shape),
                                         dim_constant(dims, COUNTS_PER_SEARCH));
    return dim_add(dims, clearing,
                   dim_mul(dims, spacings, times(dims, tokens, node->in[1]->shape.at[1]->low)));
}

static const struct op op_count_ngrams = {
    .name = "count_ngrams",
    .attrs_bytes = sizeof(struct ngram_attrs),
    .infer = infer_as_told,
    .follow = follow_rows,
    .flops = count_ngrams_flops,
};

struct value *build_count_ngrams(struct graph *graph, struct value *tokens, struct value *grams,
                                 int64_t width, int64_t most_spacing)
{
    struct node draft = {.op = &op_count_ngrams,
                         NODE_INPUTS(tokens, grams),
                         .attrs.kernel.ngrams = {most_spacing},
                         .dtype = DT_F32};
    return add_row_op(graph, draft, dim_constant(graph->dims, width));
}

/* Support vector machines */

static const struct dim *squared_distances_flops(struct dim_table *dims, const struct node *node)
{
    return times(dims, &node->out[0]->shape, 3 * node->in[1]->shape.at[0]->low);
}

static const struct dim *count_results(struct dim_table *dims, const struct node *node)
{
    return dims_elements(dims, &node->out[0]->shape);
}

static const struct op op_squared_distances = {
    .name = "squared_distances",
    .infer = infer_as_told,
    .follow = follow_rows,
    .flops = squared_distances_flops,
    .element_ops = count_results,
};

struct value *build_squared_distances(struct graph *graph, struct value *x, struct value *points)
{
    struct node draft = {.op = &op_squared_distances, NODE_INPUTS(x, points), .dtype = DT_F32};
    return add_row_op(graph, draft, points->shape.at[1]);
}

static const struct dim *score_pairs_flops(struct dim_table *dims, const struct node *node)
{
    const struct dim *products = times(dims, &node->in[0]->shape, node->in[1]->shape.at[0]->low);
    return dim_add(dims, count_results(dims, node),
                   dim_div(dims, products, dim_constant(dims, PRODUCTS_PER_ELEMENT)));
}

static const struct op op_score_pairs = {
    .name = "score_pairs",
    .infer = infer_as_told,
    .follow = follow_rows,
    .flops = score_pairs_flops,
};

struct value *build_score_pairs(struct graph *graph, struct value *x, struct value *coefficients,
                                struct value *starts)
{
    int64_t classes = value_elements(starts) - 1;
    struct node draft = {
        .op = &op_score_pairs, NODE_INPUTS(x, coefficients, starts), .dtype = DT_F32};
    return add_row_op(graph, draft, dim_constant(graph->dims, classes * (classes - 1) / 2));
}

static const struct dim *couple_pairs_flops(struct dim_table *dims, const struct node *node)
{
    return times(dims, &node->in[0]->shape, READS_PER_PAIR);
}

static const struct op op_couple_pairs = {
    .name = "couple_pairs",
    .infer = infer_as_told,
    .follow = follow_rows,
    .flops = couple_pairs_flops,
};

struct value *build_couple_pairs(struct graph *graph, struct value *x, int64_t class_count)
{
    struct node draft = {.op = &op_couple_pairs, NODE_INPUTS(x), .dtype = DT_F32};
    return add_row_op(graph, draft, dim_constant(graph->dims, class_count));
}
