/* ops_branch.c: ONNX's If.
 *
 * A condition that is known at load picks its branch. Otherwise each branch is first imported as a
 * subgraph, and what they turn out to be decides:
 *   - Light ones that cannot refuse a request are both computed, and the results selected. That
 *     leaves no late size, and shape arithmetic can be followed through it.
 *   - If only one fits the model, that one is served, and the condition becomes a guard. Exporters
 *     write `squeeze` on a dynamic size as branches that differ in rank.
 *   - Any others are called. */
#include <string.h>

#include "models/onnx/bodies.h"

/* A light branch is imported twice, and so is each within it. Without a bound, each further `elif`
 * would double the time to load. */
#define MOST_LIGHT_NODES 1024

enum {
    THEN,
    ELSE,
};

struct branch {
    struct names *names;
    struct graph *graph;
    struct value **out;
    uint64_t imported_nodes;
};

static void inline_branch(struct import *import, const struct branch *branch, struct value **out)
{
    add_body(import->loader, import->graph, branch->names, NULL, out);
}

static void try_branch(struct import *import, struct branch *branch)
{
    struct onnx_loader *loader = import->loader;
    uint64_t nodes_before = loader->imported_nodes;
    bool had_chosen = loader->has_chosen;
    loader->has_chosen = false;

    branch->out = graph_alloc(import->graph, import->node->n_output, sizeof *branch->out);
    branch->graph = subgraph_create(import->graph);
    add_body(loader, branch->graph, branch->names, NULL, branch->out);
    branch->imported_nodes = loader->imported_nodes - nodes_before;

    /* What we lack, or have guessed wrongly, says nothing about the branch. */
    if (branch->graph->status != ST_INVALID || loader->has_chosen)
        subgraph_is_ok(branch->graph);
    loader->has_chosen |= had_chosen;
}

static bool ranks_agree(const struct import *import, const struct branch *branches)
{
    for (size_t i = 0; i < import->node->n_output; i++) {
        struct value *then = branches[THEN].out[i], *otherwise = branches[ELSE].out[i];
        if (!as_container(then) && !as_container(otherwise) &&
            then->shape.rank != otherwise->shape.rank)
            return false;
    }
    return true;
}

static int total_rank(const struct import *import, const struct branch *branch)
{
    int total = 0;
    for (size_t i = 0; i < import->node->n_output; i++)
        total += branch->out[i]->shape.rank;
    return total;
}

/* Selecting */

static bool multiplies_weights(const struct node *node)
{
    for (int i = 0; i < node->in_count && node->op->flops; i++)
        if (node->in[i] && node->in[i]->kind == VALUE_CONSTANT &&
            value_elements(node->in[i]) > MAX_CONTENTS)
            return true;
    return false;
}

/* A request could make it as large as it likes, which may be just what the If is there to stop. */
static bool is_sized_by_elements(const struct node *node)
{
    for (int axis = 0; !node->op->view && axis < node->out[0]->shape.rank; axis++)
        if (node->out[0]->shape.at[axis]->has_elements)
            return true;
    return false;
}

static bool is_light(const struct branch *branch)
{
    const struct graph *graph = branch->graph;
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        if (node->op->starts_segment || multiplies_weights(node) || is_sized_by_elements(node))
            return false;
    }
    return graph->contract->guard_count == 0 && graph->fault_count == 0 &&
           branch->imported_nodes <= MOST_LIGHT_NODES;
}

static bool may_select(const struct import *import, const struct value *condition,
                       const struct branch *branches)
{
    for (size_t i = 0; i < import->node->n_output; i++) {
        struct value *then = branches[THEN].out[i], *otherwise = branches[ELSE].out[i];
        if (as_container(then) || as_container(otherwise) ||
            !(condition->contents || dims_equal(&then->shape, &otherwise->shape)))
            return false;
    }
    return is_light(&branches[THEN]) && is_light(&branches[ELSE]);
}

/* Where the shapes differ, each result is first cut or filled to that of the one that counts. */
static struct value *select_result(struct graph *graph, struct value *condition, struct value *then,
                                   struct value *otherwise)
{
    struct dims shape = then->shape;
    struct dims before = dims_filled(shape.rank, &dim_zero);
    for (int i = 0; i < shape.rank && condition->contents; i++)
        shape.at[i] =
            dim_select(graph->dims, condition->contents[0], shape.at[i], otherwise->shape.at[i]);

    struct value *zero = graph_scalar(graph, then->dtype, 0);
    then = build_pad(graph, then, PAD_CONSTANT, zero, &before, &shape);
    otherwise = build_pad(graph, otherwise, PAD_CONSTANT, zero, &before, &shape);
    return build_where(graph, condition, then, otherwise);
}

static void compute_both(struct import *import, struct value *condition,
                         const struct branch *branches)
{
    inline_branch(import, &branches[THEN], branches[THEN].out);
    inline_branch(import, &branches[ELSE], branches[ELSE].out);
    for (size_t i = 0; i < import->node->n_output && graph_is_ok(import->graph); i++)
        import->out[i] =
            select_result(import->graph, condition, branches[THEN].out[i], branches[ELSE].out[i]);
}

/* Calling */

static void add_branch_outputs(const struct import *import, const struct branch *branch,
                               const struct branch *other)
{
    for (size_t i = 0; i < import->node->n_output; i++) {
        struct value **out = &branch->out[i];
        if (as_container(other->out[i]) && !as_container(*out))
            *out = container_value(branch->graph, container_from(branch->graph, *out));
        add_outputs(branch->graph, *out, PART_COUNT);
    }
}

static void call_either(struct import *import, struct value *condition,
                        const struct branch *branches)
{
    struct graph *graph = import->graph;
    const struct branch *then = &branches[THEN], *otherwise = &branches[ELSE];
    add_branch_outputs(import, then, otherwise);
    add_branch_outputs(import, otherwise, then);

    struct value **results =
        graph_alloc(graph, then->graph->contract->output_count, sizeof *results);
    if (results)
        build_if(graph, condition, then->graph, otherwise->graph, results);

    for (size_t i = 0; results && i < import->node->n_output && graph_is_ok(graph); i++) {
        const struct container *a = as_container(then->out[i]);
        const struct container *b = as_container(otherwise->out[i]);
        if (!a) {
            import->out[i] = *results++;
            continue;
        }

        struct container_type type = join_types(graph, type_outside(then->graph, a->type),
                                                type_outside(otherwise->graph, b->type));
        import->out[i] = container_value(graph, container_of_parts(graph, type, results));
        results += PART_COUNT;
    }
}

/* Serving one */

static void serve_one(struct import *import, const struct dim *truth, const struct branch *branches,
                      bool takes_else, const char *rule)
{
    graph_require(import->graph, takes_else ? dim_sub(import->dims, &dim_one, truth) : truth,
                  import->in[0], NULL, rule);
    inline_branch(import, &branches[takes_else ? ELSE : THEN], import->out);
}

/* Optimum merges a decoder's two exports under this input. The first step takes no past. */
static bool picks_cached_step(const struct value *condition)
{
    return condition->kind == VALUE_INPUT && strcmp(condition->name, "use_cache_branch") == 0;
}

static void import_undecided(struct import *import, struct value *condition,
                             struct branch *branches)
{
    static const char misfit[] =
        "for these sizes it picks a branch whose shapes do not fit the rest of the model";
    struct graph *graph = import->graph;
    const struct dim *truth = condition->contents ? condition->contents[0] : NULL;
    try_branch(import, &branches[THEN]);
    try_branch(import, &branches[ELSE]);
    if (!graph_is_ok(graph))
        return;

    bool has_then = graph_is_ok(branches[THEN].graph), has_else = graph_is_ok(branches[ELSE].graph);
    bool are_alike = has_then && has_else && ranks_agree(import, branches);
    bool selects = are_alike && may_select(import, condition, branches);
    bool is_merged_decoder = truth && picks_cached_step(import->in[0]);
    if (are_alike && !selects && !is_merged_decoder) {
        call_either(import, condition, branches);
        return;
    }

    bool else_has_more_axes =
        has_then && has_else &&
        total_rank(import, &branches[ELSE]) > total_rank(import, &branches[THEN]);
    subgraph_discard(branches[ELSE].graph);
    subgraph_discard(branches[THEN].graph);
    if (selects) {
        compute_both(import, condition, branches);
    } else if (is_merged_decoder) {
        serve_one(
            import, dim_sub(import->dims, &dim_one, dim_equal(import->dims, truth, &dim_zero)),
            branches, true, "it must be false, since only the branch without a past is served");
    } else if (truth && !truth->has_elements) {
        import->loader->has_chosen |= has_then && has_else;
        serve_one(import, truth, branches,
                  has_then && has_else ? import->loader->prefers_else : has_else, misfit);
    } else if (truth && has_then && has_else) {
        serve_one(import, truth, branches, else_has_more_axes, misfit);
    } else {
        /* An invalid branch fails again, with its own reason. */
        inline_branch(import, &branches[has_then ? ELSE : THEN], import->out);
        graph_fail(graph, ST_UNSUPPORTED,
                   "its branches differ in rank, so its condition must follow from shapes or "
                   "integer inputs");
    }
}

static void import_if(struct import *import)
{
    struct graph *graph = import->graph;
    size_t count = import->node->n_output;
    struct branch branches[] = {{.names = find_body(import, "then_branch", 0, count)},
                                {.names = find_body(import, "else_branch", 0, count)}};
    struct value *condition = build_reshape(graph, import->in[0], &(struct dims){0});
    if (condition->dtype != DT_BOOL)
        graph_fail(graph, ST_INVALID, "its condition is %s, not BOOL",
                   dtype_name(condition->dtype));
    if (count == 0 || !branches[THEN].names || !branches[ELSE].names || !graph_is_ok(graph))
        return;

    const struct dim *known = condition->contents ? condition->contents[0] : NULL;
    if (known && dim_is_constant(known))
        inline_branch(import, &branches[known == &dim_zero ? ELSE : THEN], import->out);
    else
        import_undecided(import, condition, branches);
}

const struct onnx_op onnx_branch_ops[] = {
    {"If", 1, 1, import_if, 0},
    {"Loop", 0, ANY_NUMBER, import_loop, 0},
    {"Scan", 0, ANY_NUMBER, import_scan, 0},
    {0},
};
