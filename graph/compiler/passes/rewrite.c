/* rewrite.c: the order of the passes, and the walk that applies one. */
#include "base/macros.h"
#include "graph/compiler/passes/passes.h"

#define MAX_RULES 8

/* Use counts are exact only at the start of a pass, so a rule that needs an earlier one's leftovers
 * gone stands in a later pass. */
static rule *const passes[][MAX_RULES] = {
    {rule_resolve_positions, rule_fuse_gelu, rule_fuse_layer_norm, rule_fuse_quantized_steps},
    {rule_fuse_attention},
    {rule_keep_channels_last},
    {rule_fold_padding, rule_fold_channel_constants, rule_fuse_conv_residual,
     rule_fuse_conv_activation, rule_fuse_conv_gate},
    {rule_classify_mask, rule_use_weights, rule_fuse_quantized_matmul, rule_fuse_quantized_bias,
     rule_fuse_bias, rule_unflatten_rows, rule_fuse_activation, rule_fuse_residual},
    {rule_merge_projections},
};

/* During a pass, a computed value's note is what has replaced it. */
struct value *rewritten(struct value *value)
{
    return value && value->producer && value->note ? value->note : value;
}

static void replace(struct value *old, struct value *replacement)
{
    if (!old)
        return;

    old->note = replacement;
    replacement->uses += old->uses;
    if (!replacement->name)
        replacement->name = old->name;
}

struct compiler_pass {
    rule *const *rules; /* MAX_RULES of them, or up to a NULL */
    bool changes_types;
};

static void rewrite_node(struct graph *graph, const struct node *original,
                         struct compiler_pass pass)
{
    struct node draft = *original;
    for (int i = 0; i < draft.in_count; i++)
        draft_set_input(graph, &draft, i, rewritten(original->in[i]));

    graph->scope = original->name;
    struct value *result =
        pass.changes_types ? add_in_precision(graph, &draft, original) : graph_add(graph, &draft);
    if (original->optional_outputs) {
        for (int i = 0; i < original->out_count && result->producer; i++)
            replace(original->out[i], result->producer->out[i]);
        return;
    }

    /* If it was simplified into another op, the rules have seen that one. */
    bool is_same_op = value_producer(result, original->op) != NULL;
    for (int i = 0; is_same_op && i < MAX_RULES && pass.rules[i] && result->producer; i++) {
        struct value *better = pass.rules[i](graph, result->producer, original);
        result = better ? better : result;
    }
    replace(original->out[0], result);
}

/* Every node is added anew, changed or not, so that steps keep the order of the model's own code:
 * the one in which few values are alive at once. */
static void run_pass(struct graph *graph, struct compiler_pass pass)
{
    struct node **originals = graph->nodes;
    size_t count = graph->node_count;
    graph->nodes = NULL;
    graph->node_count = 0;
    table_clear(&graph->unique_nodes);

    for (size_t i = 0; i < count && graph_is_ok(graph); i++)
        rewrite_node(graph, originals[i], pass);

    for (size_t i = 0; i < graph->contract->output_count && graph_is_ok(graph); i++)
        graph->outputs[i] =
            build_cast(graph, rewritten(graph->outputs[i]), graph->outputs[i]->dtype);
    graph_sweep(graph);
    graph->scope = NULL;
}

void graph_rewrite(struct graph *graph, rule *const *rules)
{
    run_pass(graph, (struct compiler_pass){.rules = rules});
}

void graph_optimize(struct graph *graph)
{
    graph_sweep(graph);
    for (size_t pass = 0; pass < COUNT_OF(passes); pass++)
        graph_rewrite(graph, passes[pass]);
}

void graph_finish(struct graph *graph)
{
    graph_sweep(graph);
    if (graph->precision != PRECISION_AUTO)
        run_pass(graph, (struct compiler_pass){(rule *const[]){NULL}, .changes_types = true});
    graph_rewrite(graph, (rule *const[]){rule_fuse_embeddings, rule_fuse_chain, NULL});
}
