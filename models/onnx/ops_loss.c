/* ops_loss.c: ONNX's losses, with which a model scores labels that it is given. */
#include "models/onnx/import.h"

enum loss_reduction {
    MEAN,
    SUM,
    NONE,
};

static struct value *total(struct graph *graph, struct value *x)
{
    unsigned axes = axis_bits(0, x->shape.rank);
    return drop_axes(graph, reduce_axes(graph, x, REDUCE_SUM, axes), axes);
}

/* Of logarithms of probabilities, with the classes along axis 1. */
static struct value *loss_of(struct import *import, struct value *x)
{
    static const char *const reductions[] = {[MEAN] = "mean", [SUM] = "sum", [NONE] = "none", NULL};
    struct graph *graph = import->graph;
    struct value *labels = build_cast(graph, import->in[1], DT_I64);
    struct value *zero = graph_scalar(graph, x->dtype, 0);

    const struct dim *fits = dim_constant(import->dims, labels->shape.rank + 1 == x->shape.rank);
    for (int i = 0; i < labels->shape.rank && fits != &dim_zero; i++)
        fits = dim_min(import->dims, fits,
                       dim_equal(import->dims, labels->shape.at[i], x->shape.at[i + (i > 0)]));
    graph_require(graph, fits, import->in[0], import->in[1],
                  "the labels must have the scores' shape, without the classes");

    const struct dim *ignored =
        dim_constant(import->dims, attribute_int(import, "ignore_index", INT64_MIN));
    struct value *is_ignored = build_binary(graph, FN_EQUAL, labels, graph_size(graph, ignored));
    labels = build_where(graph, is_ignored, graph_scalar(graph, DT_I64, 0), labels);

    struct value *weights = graph_scalar(graph, x->dtype, 1);
    if (import->in[2])
        weights = widen(graph, build_gather(graph, &op_gather, import->in[2], labels, 0));
    weights = build_where(graph, is_ignored, zero, weights);

    x = build_gather(graph, &op_gather_elements, x, insert_axis(graph, labels, 1), 1);
    x = build_where(graph, is_ignored, zero,
                    build_unary(graph, FN_NEG, drop_axes(graph, x, 1U << 1)));
    x = build_binary(graph, FN_MUL, x, weights);

    int reduction = attribute_choice(import, "reduction", reductions);
    x = reduction == NONE ? x : total(graph, x);
    x = reduction == MEAN ? build_binary(graph, FN_DIV, x, total(graph, weights)) : x;
    return build_cast(graph, x, import->in[0]->dtype);
}

static void import_likelihood_loss(struct import *import)
{
    import->out[0] = loss_of(import, widen(import->graph, import->in[0]));
}

static void import_cross_entropy(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *logarithms = build_log_softmax(graph, widen(graph, import->in[0]), 1);
    import->out[0] = loss_of(import, logarithms);
    import->out[1] = build_cast(graph, logarithms, import->in[0]->dtype);
}

const struct onnx_op onnx_loss_ops[] = {
    {"NegativeLogLikelihoodLoss", 2, 3, import_likelihood_loss, 0},
    {"SoftmaxCrossEntropyLoss", 2, 3, import_cross_entropy, 0},
    {0},
};
