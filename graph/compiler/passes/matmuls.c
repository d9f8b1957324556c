/* matmuls.c: makes each product do as much as it can. */
#include "graph/compiler/passes/passes.h"
#include "graph/ops/quantized.h"

/* How many readers of a value to search for projections. It keeps the work for each constant. */
#define MAX_READERS 32

/* How many linear nodes are merged into one: enough for Q, K, V and a gate. */
#define MAX_PROJECTIONS 4

struct value *rule_use_weights(struct graph *graph, const struct node *node,
                               const struct node *original)
{
    (void)original;
    if (node->op != &op_matmul)
        return NULL;

    /* With K = 1 there is nothing to pack, and matmul has a kernel of its own for it. */
    struct value *weight = node->in[1];
    struct value *bias = node->in[2];
    if (weight->kind != VALUE_CONSTANT || weight->shape.rank != 2 ||
        weight->shape.at[0]->low <= 1 || (bias && bias->kind != VALUE_CONSTANT))
        return NULL;
    return build_product(graph, &op_linear, node->in[0], weight, bias,
                         node->attrs.kernel.product.activation);
}

const struct node *open_product(const struct value *value)
{
    const struct node *node = value->producer;
    bool is_product = node && (node->op == &op_matmul || node->op == &op_linear ||
                               node->op == &op_quantized_linear);
    if (!is_product || !is_used_once(value) || node->attrs.kernel.product.activation != FN_COPY)
        return NULL;
    return node;
}

struct value *rule_fuse_bias(struct graph *graph, const struct node *node,
                             const struct node *original)
{
    (void)original;
    for (int i = 0; i < 2 && value_function(node->out[0], FN_ADD); i++) {
        const struct node *product = open_product(node->in[i]);
        if (!product || product->in[2])
            continue;

        struct value *bias = as_row_vector(graph, node->in[1 - i], node->in[i]);
        if (bias)
            return build_product(graph, product->op, product->in[0], product->in[1], bias, FN_COPY);
    }
    return NULL;
}

/* Gemm takes matrices only, so exporters flatten [B,S,K] before it and restore the rows after it.
 * With the rows kept, the product meets its activation, and positions keep an axis of their own. */
struct value *rule_unflatten_rows(struct graph *graph, const struct node *node,
                                  const struct node *original)
{
    (void)original;
    const struct node *product = node->op == &op_reshape ? open_product(node->in[0]) : NULL;
    if (!product || product->op != &op_linear || product->in[0]->shape.rank != 2)
        return NULL;

    struct value *flat = product->in[0];
    for (int axes = 2; axes < node->shape.rank; axes++) {
        if (dims_product(graph->dims, &node->shape, 0, axes) != flat->shape.at[0])
            continue;

        struct dims rows = node->shape;
        rows.rank = axes + 1;
        rows.at[axes] = flat->shape.at[1];
        struct node draft = *product;
        draft_set_input(graph, &draft, 0, build_reshape(graph, flat, &rows));
        return build_reshape(graph, graph_add(graph, &draft), &node->shape);
    }
    return NULL;
}

struct value *rule_fuse_activation(struct graph *graph, const struct node *node,
                                   const struct node *original)
{
    (void)original;
    if (node->op != &op_elementwise)
        return NULL;

    enum function function = node->attrs.kernel.function;
    const struct node *product = open_product(node->in[0]);
    if (!product || (function != FN_RELU && function != FN_GELU && function != FN_GELU_TANH &&
                     function != FN_TANH))
        return NULL;

    struct node draft = *product;
    draft.attrs.kernel.product.activation = function;
    return graph_add(graph, &draft);
}

/* Linear nodes with one input, such as those for Q, K and V, run as one with their weights side by
 * side. Each then is a slice of its result. */
struct projections {
    const struct node *members[MAX_PROJECTIONS];
    size_t count;
    struct value *weight, *bias;
};

static bool is_projection(const struct node *node)
{
    return (node->op == &op_linear || node->op == &op_quantized_linear) &&
           node->in[0]->kind != VALUE_CONSTANT && node->attrs.kernel.product.activation == FN_COPY;
}

/* For a quantized product, its `columns` stand in the place of the bias. */
static bool can_merge(const struct node *node, const struct node *other)
{
    if (other->op != node->op || !is_projection(other) || other->in[0] != node->in[0])
        return false;
    return node->op == &op_linear ||
           (other->in[3] == node->in[3] && other->in[1]->dtype == node->in[1]->dtype &&
            other->in[2]->shape.at[0] == node->in[2]->shape.at[0]);
}

/* Checkpoints store weights transposed, and copying is many times quicker in the stored order. */
static struct value *concat_columns(struct graph *graph, const struct projections *group)
{
    bool is_transposed = group->members[0]->in[1]->view->strides[0] == &dim_one;
    struct value *weights[MAX_PROJECTIONS];
    for (size_t i = 0; i < group->count; i++) {
        struct value *weight = group->members[i]->in[1];
        weights[i] = is_transposed ? build_swap_axes(graph, weight, 0, 1) : weight;
    }
    if (!is_transposed)
        return build_concat(graph, weights, group->count, 1);

    struct value *joined = build_concat(graph, weights, group->count, 0);
    for (size_t i = 0; i < group->count && joined->kind == VALUE_CONSTANT; i++)
        value_discard(weights[i]);
    return build_swap_axes(graph, joined, 0, 1);
}

static bool is_joined(const struct projections *group)
{
    return group->weight->kind == VALUE_CONSTANT && group->bias->kind == VALUE_CONSTANT;
}

static void join_weights(struct graph *graph, struct projections *group)
{
    struct value *biases[MAX_PROJECTIONS];
    for (size_t i = 0; i < group->count; i++) {
        const struct value *weight = group->members[i]->in[1];
        biases[i] = group->members[i]->in[2];
        if (!biases[i])
            biases[i] = build_expand(graph, graph_scalar(graph, weight->dtype, 0),
                                     &(struct dims){1, {weight->shape.at[1]}});
    }
    group->weight = concat_columns(graph, group);
    group->bias = build_concat(graph, biases, group->count, biases[0]->shape.rank - 1);

    /* A group that shares its first weight with another may have to be joined again. */
    if (is_joined(group) && is_used_once(group->members[0]->in[1]))
        for (size_t i = 0; i < group->count; i++)
            value_discard(group->members[i]->in[1]);
}

static bool has_same_weights(const struct projections *a, const struct projections *b)
{
    bool is_same = a->count == b->count;
    for (size_t i = 0; i < a->count && is_same; i++)
        is_same = a->members[i]->in[1] == b->members[i]->in[1] &&
                  a->members[i]->in[2] == b->members[i]->in[2];
    return is_same;
}

/* The group is made when its first member is met, and kept in the note of that one's weight. */
static const struct projections *find_group(struct graph *graph, const struct node *node)
{
    struct projections found = {0};
    const struct use *use = node->in[0]->readers;
    for (int i = 0; i < MAX_READERS && use && found.count < MAX_PROJECTIONS; i++, use = use->next)
        if (can_merge(node, use->node))
            found.members[found.count++] = use->node;
    if (found.count < 2)
        return NULL;

    struct value *keeper = found.members[0]->in[1];
    struct projections *group = keeper->note;
    if (group && group->members[0] == found.members[0])
        return group;

    if (group && has_same_weights(group, &found)) {
        found.weight = group->weight;
        found.bias = group->bias;
    } else {
        join_weights(graph, &found);
    }

    group = keeper->note = graph_alloc(graph, 1, sizeof *group);
    if (group)
        *group = found;
    return group;
}

struct value *rule_merge_projections(struct graph *graph, const struct node *node,
                                     const struct node *original)
{
    const struct projections *group = is_projection(original) ? find_group(graph, original) : NULL;
    if (!group || !is_joined(group))
        return NULL;

    const struct dim *start = &dim_zero;
    for (size_t i = 0; i < group->count; i++) {
        const struct dim *width = group->members[i]->in[1]->shape.at[1];
        if (group->members[i] == original) {
            struct node draft = *node;
            draft_set_input(graph, &draft, 1, group->weight);
            draft_set_input(graph, &draft, 2, group->bias);
            struct value *all = graph_add(graph, &draft);
            return build_slice(graph, all, all->shape.rank - 1, start, width, 1);
        }
        start = dim_add(graph->dims, start, width);
    }
    return NULL;
}
