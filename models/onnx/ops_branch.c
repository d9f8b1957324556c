/* ops_branch.c: ONNX's If, in a plan that has no branches.
 *
 * A condition that is known at load picks its branch. Otherwise both are computed and the results
 * selected, if neither can refuse a request. That leaves what exporters write for `squeeze` on a
 * dynamic size, whose branches differ in rank: one is served, and the condition becomes a guard. */
#include <string.h>

#include "models/onnx/loader.h"

enum {
    THEN,
    ELSE,
};

struct branch {
    struct names *names;
    struct value **out;
    bool is_valid;
    bool may_refuse; /* it has guards, or gathers that may fault */
};

static struct branch find_branch(struct import *import, const char *name)
{
    const Onnx__Attribute *attribute = attribute_find(import, name, ONNX__ATTRIBUTE__TYPE__GRAPH);
    struct names *names = import->listed->branches;
    while (names && !(attribute && names->graph == attribute->g))
        names = names->next;

    size_t count = import->node->n_output;
    if (!names || names->graph->n_input > 0 || names->graph->n_output != count)
        graph_fail(import->graph, ST_INVALID, "'%s' must be a graph with no inputs and %zu outputs",
                   name, count);
    return (struct branch){names, graph_alloc(import->graph, count, sizeof(struct value *)), false,
                           false};
}

static void add_branch(struct import *import, const struct branch *branch, struct value **out)
{
    const char *scope = import->graph->scope;
    forget_values(branch->names);
    add_nodes(import->loader, branch->names);

    import->graph->scope = scope;
    for (size_t i = 0; i < import->node->n_output && graph_is_ok(import->graph); i++)
        out[i] = find_output(import->loader, branch->names, i);
}

/* Imports a branch to see what it gives, and takes back all that it asks of requests. */
static void try_branch(struct import *import, struct branch *branch)
{
    struct graph *graph = import->graph;
    struct graph_mark mark = graph_mark(graph);
    if (!graph_is_ok(graph))
        return;
    add_branch(import, branch, branch->out);

    /* What we lack, or lack the memory for, says nothing about the branch. */
    branch->is_valid = graph_is_ok(graph);
    branch->may_refuse =
        graph->contract->guard_count > mark.guard_count || graph->fault_count > mark.fault_count;
    if (branch->is_valid || graph->status == ST_INVALID)
        graph_rewind(graph, &mark);
}

static bool ranks_agree(const struct import *import, const struct branch *branches)
{
    for (size_t i = 0; i < import->node->n_output; i++)
        if (branches[THEN].out[i]->shape.rank != branches[ELSE].out[i]->shape.rank)
            return false;
    return true;
}

/* Where the shapes differ, each result is first cut or filled to that of the one that counts. */
static struct value *select_result(struct graph *graph, struct value *condition, struct value *then,
                                   struct value *otherwise)
{
    if (!dims_equal(&then->shape, &otherwise->shape) && !condition->contents)
        return graph_fail(graph, ST_UNSUPPORTED,
                          "its branches give %s and %s, and a shape cannot depend on data",
                          dims_text(&then->shape).text, dims_text(&otherwise->shape).text);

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

static void serve_one(struct import *import, const struct dim *condition,
                      const struct branch *branches)
{
    bool takes_else = branches[ELSE].is_valid;
    if (branches[THEN].is_valid && takes_else) {
        import->loader->has_chosen = true;
        takes_else = import->loader->prefers_else;
    }

    graph_require(
        import->graph, takes_else ? dim_sub(import->dims, &dim_one, condition) : condition,
        import->in[0], NULL,
        "for these sizes it picks a branch whose shapes do not fit the rest of the model");
    add_branch(import, &branches[takes_else ? ELSE : THEN], import->out);
}

/* Optimum merges a decoder's two exports under this input. The first step takes no past. */
static bool picks_cached_step(const struct value *condition)
{
    return condition->kind == VALUE_INPUT && strcmp(condition->name, "use_cache_branch") == 0;
}

static void import_undecided(struct import *import, struct value *condition,
                             struct branch *branches)
{
    struct graph *graph = import->graph;
    const struct dim *truth = condition->contents ? condition->contents[0] : NULL;
    try_branch(import, &branches[THEN]);
    try_branch(import, &branches[ELSE]);
    if (!graph_is_ok(graph))
        return;

    bool are_alike =
        branches[THEN].is_valid && branches[ELSE].is_valid && ranks_agree(import, branches);
    bool may_refuse = branches[THEN].may_refuse || branches[ELSE].may_refuse;
    if (truth && picks_cached_step(import->in[0]) && (may_refuse || !are_alike)) {
        graph_require(graph, dim_equal(import->dims, truth, &dim_zero), import->in[0], NULL,
                      "it must be false, since only the branch without a past is served");
        add_branch(import, &branches[ELSE], import->out);
    } else if (are_alike) {
        if (may_refuse)
            graph_fail(graph, ST_UNSUPPORTED,
                       "its condition is not known at load, so both branches must run, but one of "
                       "them does not accept every request");
        for (size_t i = 0; i < import->node->n_output; i++)
            import->out[i] =
                select_result(graph, condition, branches[THEN].out[i], branches[ELSE].out[i]);
    } else if (truth && !truth->has_elements) {
        serve_one(import, truth, branches);
    } else {
        /* An invalid branch fails again, with its own reason. */
        add_branch(import, &branches[branches[THEN].is_valid ? ELSE : THEN], import->out);
        graph_fail(graph, ST_UNSUPPORTED,
                   "its branches differ in rank, so its condition must follow from shapes alone");
    }
}

static void import_if(struct import *import)
{
    struct graph *graph = import->graph;
    struct branch branches[] = {find_branch(import, "then_branch"),
                                find_branch(import, "else_branch")};
    struct value *condition = build_reshape(graph, import->in[0], &(struct dims){0});
    if (condition->dtype != DT_BOOL)
        graph_fail(graph, ST_INVALID, "its condition is %s, not BOOL",
                   dtype_name(condition->dtype));
    if (!branches[THEN].names || !branches[ELSE].names || !graph_is_ok(graph))
        return;

    const struct dim *known = condition->contents ? condition->contents[0] : NULL;
    if (known && dim_is_constant(known))
        add_branch(import, &branches[known == &dim_zero ? ELSE : THEN], import->out);
    else
        import_undecided(import, condition, branches);
}

const struct onnx_op onnx_branch_ops[] = {
    {"If", 1, 1, import_if, 0},
    {0},
};
