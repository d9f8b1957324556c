/* layer_norm.c: finds LayerNorm where it is spelled out, and folds the sum before it in. */
#include "graph/compiler/passes/passes.h"

/* If the value is the mean of each row of something: that. */
static struct value *averaged_rows(const struct value *value)
{
    const struct node *node = value_producer(value, &op_reduce);
    if (!node || value->shape.rank == 0)
        return NULL;

    struct reduce_attrs attrs = node->attrs.kernel.reduce;
    bool is_row_mean = attrs.kind == REDUCE_MEAN && attrs.axes == 1U << (value->shape.rank - 1);
    return is_row_mean ? node->in[0] : NULL;
}

/* If the value is d / sqrt(mean(d^2) + epsilon), where d = x - mean(x): x. */
static struct value *standardized_rows(const struct value *value, double *epsilon)
{
    const struct node *quotient = value_function(value, FN_DIV);
    if (!quotient)
        return NULL;

    const struct node *centre = value_function(quotient->in[0], FN_SUB);
    const struct node *root = value_function(quotient->in[1], FN_SQRT);
    if (!centre || !root || averaged_rows(centre->in[1]) != centre->in[0])
        return NULL;

    const struct value *variance = strip_addend(root->in[0], epsilon);
    const struct value *squares = variance ? averaged_rows(variance) : NULL;
    return squares && is_power(squares, quotient->in[0], 2) ? centre->in[0] : NULL;
}

struct value *rule_fuse_layer_norm(struct graph *graph, const struct node *node,
                                   const struct node *original)
{
    (void)original;
    for (int i = 0; i < 2 && value_function(node->out[0], FN_MUL); i++) {
        double epsilon;
        struct value *x = standardized_rows(node->in[i], &epsilon);
        struct value *scale = x ? as_row_vector(graph, node->in[1 - i], x) : NULL;
        if (scale)
            return build_layer_norm(graph, x, scale, NULL, NULL, epsilon);
    }

    for (int i = 0; i < 2 && value_function(node->out[0], FN_ADD); i++) {
        const struct node *norm = value_producer(node->in[i], &op_layer_norm);
        if (!norm || norm->in[2] || !is_used_once(node->in[i]))
            continue;

        struct value *bias = as_row_vector(graph, node->in[1 - i], node->in[i]);
        if (bias)
            return build_layer_norm(graph, norm->in[0], norm->in[1], bias, norm->in[3],
                                    norm->attrs.kernel.norm.epsilon);
    }
    return NULL;
}

struct value *rule_fuse_residual(struct graph *graph, const struct node *node,
                                 const struct node *original)
{
    (void)original;
    if (node->op != &op_layer_norm || node->in[3] || !is_used_once(node->in[0]))
        return NULL;

    const struct node *sum = value_function(node->in[0], FN_ADD);
    if (!sum || !dims_equal(&sum->in[0]->shape, &sum->in[1]->shape))
        return NULL;
    return build_layer_norm(graph, sum->in[0], node->in[1], node->in[2], sum->in[1],
                            node->attrs.kernel.norm.epsilon);
}
