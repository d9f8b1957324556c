/* embeddings.c: joins the gathers that start a text model with their sum and its norm.
 *
 * Each gather becomes one step that adds its rows to the sum so far, and the last one normalizes
 * as well. The terms that are not looked up, such as a slice of positions, start the sum. */
#include "graph/compiler/passes/passes.h"

/* BERT has three: words, segments and positions. */
#define MAX_TERMS 4

struct sum_terms {
    struct value *terms[MAX_TERMS];
    int count;
};

/* Replaces terms that are sums by their parts, in order, for as long as there is room. */
static void split_terms(struct sum_terms *sum)
{
    for (int at = 0; at < sum->count && sum->count < MAX_TERMS;) {
        const struct node *add = value_function(sum->terms[at], FN_ADD);
        if (!add || !is_used_once(sum->terms[at])) {
            at++;
            continue;
        }

        for (int i = sum->count++; i > at; i--)
            sum->terms[i] = sum->terms[i - 1];
        sum->terms[at] = add->in[0];
        sum->terms[at + 1] = add->in[1];
    }
}

/* The gather that gives the term, if it picks a row of a matrix for each row of `result`. */
static const struct node *as_gather(const struct value *term, const struct value *result)
{
    const struct node *gather = value_producer(term, &op_gather);
    bool picks_rows = gather && gather->attrs.kernel.axis == 0 && gather->in[0]->shape.rank == 2;
    return picks_rows && is_used_once(term) && dims_equal(&term->shape, &result->shape) ? gather
                                                                                        : NULL;
}

static struct value *stack_scale_and_bias(struct graph *graph, const struct node *norm)
{
    struct dims row = {2, {&dim_one, norm->in[1]->shape.at[0]}};
    struct value *rows[2];
    size_t count = norm->in[2] ? 2 : 1;
    for (size_t i = 0; i < count; i++)
        rows[i] = build_reshape(graph, norm->in[1 + i], &row);
    return build_concat(graph, rows, count, 0);
}

struct value *rule_fuse_embeddings(struct graph *graph, const struct node *node,
                                   const struct node *original)
{
    if (node->op != &op_layer_norm)
        return NULL;

    /* The sum is read as it was, since this pass may have made a chain of it by now. */
    struct sum_terms sum = {{original->in[0], original->in[3]}, original->in[3] ? 2 : 1};
    split_terms(&sum);

    int last = sum.count - 1;
    while (last >= 0 && !as_gather(sum.terms[last], node->out[0]))
        last--;
    if (last < 0)
        return NULL;

    struct value *affine = stack_scale_and_bias(graph, node);
    struct value *result = NULL;
    for (int i = 0; i < sum.count; i++) {
        struct value *term = rewritten(sum.terms[i]);
        if (!as_gather(sum.terms[i], node->out[0]))
            result = result ? build_binary(graph, FN_ADD, result, term) : term;
    }

    for (int i = 0; i <= last; i++) {
        const struct node *gather = as_gather(sum.terms[i], node->out[0]);
        if (!gather)
            continue;

        /* The message for a bad index names the step. */
        graph->scope = gather->name;
        result = build_embedding(graph, rewritten(gather->in[0]), rewritten(gather->in[1]), result,
                                 i == last ? affine : NULL, node->attrs.kernel.norm.epsilon);
    }
    return result;
}
