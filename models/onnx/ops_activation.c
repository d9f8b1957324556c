/* ops_activation.c: ONNX's activations. Most of those that are not one of our functions are
 * formulas with no selects, so that each becomes one chain. */
#include "models/onnx/import.h"

static struct value *multiply(struct graph *graph, struct value *a, struct value *b)
{
    return build_binary(graph, FN_MUL, a, b);
}

static struct value *negative_part(struct graph *graph, struct value *x)
{
    return with_number(graph, FN_MIN, x, 0);
}

/* x where it is positive, and elsewhere `below`, which is 0 for x = 0. */
static struct value *rectify(struct graph *graph, struct value *x, struct value *below)
{
    return build_binary(graph, FN_ADD, build_unary(graph, FN_RELU, x), below);
}

static struct value *exponential_unit(struct graph *graph, struct value *x, double alpha,
                                      double rate)
{
    struct value *exponent = scale_by(graph, negative_part(graph, x), rate);
    return rectify(graph, x, scale_by(graph, build_unary(graph, FN_EXPM1, exponent), alpha));
}

/* The formulas */

static struct value *celu(struct import *import, struct value *x)
{
    double alpha = attribute_float(import, "alpha", 1);
    return exponential_unit(import->graph, x, alpha, 1 / alpha);
}

static struct value *elu(struct import *import, struct value *x)
{
    return exponential_unit(import->graph, x, attribute_float(import, "alpha", 1), 1);
}

static struct value *selu(struct import *import, struct value *x)
{
    x = exponential_unit(import->graph, x,
                         attribute_float(import, "alpha", 1.67326319217681884765625), 1);
    return scale_by(import->graph, x, attribute_float(import, "gamma", 1.05070102214813232421875));
}

static struct value *leaky_relu(struct import *import, struct value *x)
{
    struct graph *graph = import->graph;
    return rectify(
        graph, x,
        scale_by(graph, negative_part(graph, x), attribute_float(import, "alpha", 0.01F)));
}

static struct value *hard_sigmoid(struct import *import, struct value *x)
{
    struct graph *graph = import->graph;
    x = scale_by(graph, x, attribute_float(import, "alpha", 0.2F));
    return clamp(graph, with_number(graph, FN_ADD, x, attribute_float(import, "beta", 0.5)), 0, 1);
}

static struct value *softsign(struct import *import, struct value *x)
{
    struct graph *graph = import->graph;
    return build_binary(graph, FN_DIV, x,
                        with_number(graph, FN_ADD, build_unary(graph, FN_ABS, x), 1));
}

static struct value *mish(struct import *import, struct value *x)
{
    struct graph *graph = import->graph;
    return multiply(graph, x, build_unary(graph, FN_TANH, build_unary(graph, FN_SOFTPLUS, x)));
}

static struct value *swish(struct import *import, struct value *x)
{
    return swish_of(import->graph, x, attribute_float(import, "alpha", 1));
}

static struct value *gelu(struct import *import, struct value *x)
{
    static const char *const forms[] = {"none", "tanh", NULL};
    return build_unary(import->graph,
                       attribute_choice(import, "approximate", forms) ? FN_GELU_TANH : FN_GELU, x);
}

enum formula {
    CELU,
    ELU,
    GELU,
    HARD_SIGMOID,
    LEAKY_RELU,
    MISH,
    SELU,
    SOFTSIGN,
    SWISH,
};

/* A second input is what the result gates. */
static void import_formula(struct import *import)
{
    static struct value *(*const formulas[])(struct import *, struct value *) = {
        [CELU] = celu,
        [ELU] = elu,
        [GELU] = gelu,
        [HARD_SIGMOID] = hard_sigmoid,
        [LEAKY_RELU] = leaky_relu,
        [MISH] = mish,
        [SELU] = selu,
        [SOFTSIGN] = softsign,
        [SWISH] = swish,
    };
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    struct value *gated = import->in_count > 1 ? import->in[1] : NULL;
    if (!require_floats(graph, &(struct node){NODE_INPUTS(x, gated)}))
        return;

    bool is_one_step = import->variant == GELU && !gated;
    struct value *y = formulas[import->variant](import, is_one_step ? x : widen(graph, x));
    if (gated)
        y = multiply(graph, y, widen(graph, gated));
    import->out[0] = build_cast(graph, y, x->dtype);
}

static void import_prelu(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    import->out[0] = rectify(graph, x, multiply(graph, negative_part(graph, x), import->in[1]));
}

static void import_thresholded_relu(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    struct value *alpha = graph_scalar(graph, x->dtype, attribute_float(import, "alpha", 1));
    import->out[0] = build_where(graph, build_binary(graph, FN_LESS, alpha, x), x,
                                 graph_scalar(graph, x->dtype, 0));
}

static void import_shrink(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = widen(graph, import->in[0]);
    if (!require_floats(graph, &(struct node){NODE_INPUTS(x)}))
        return;

    double bias = attribute_float(import, "bias", 0);
    double limit = attribute_float(import, "lambd", 0.5);
    struct value *is_above = build_binary(graph, FN_LESS, graph_scalar(graph, x->dtype, limit), x);
    struct value *y = build_where(graph, is_above, with_number(graph, FN_SUB, x, bias),
                                  graph_scalar(graph, x->dtype, 0));
    y = build_where(graph, with_number(graph, FN_LESS, x, -limit),
                    with_number(graph, FN_ADD, x, bias), y);
    import->out[0] = build_cast(graph, y, import->in[0]->dtype);
}

const struct onnx_op onnx_activation_ops[] = {
    {"Celu", 1, 1, import_formula, CELU},
    {"Elu", 1, 1, import_formula, ELU},
    {"GeGLU", 2, 2, import_formula, GELU},
    {"Gelu", 1, 1, import_formula, GELU},
    {"HardSigmoid", 1, 1, import_formula, HARD_SIGMOID},
    {"HardSwish", 1, 1, import_unary, FN_HARD_SWISH},
    {"LeakyRelu", 1, 1, import_formula, LEAKY_RELU},
    {"Mish", 1, 1, import_formula, MISH},
    {"PRelu", 2, 2, import_prelu, 0},
    {"Relu", 1, 1, import_unary, FN_RELU},
    {"Selu", 1, 1, import_formula, SELU},
    {"Shrink", 1, 1, import_shrink, 0},
    {"Sigmoid", 1, 1, import_unary, FN_SIGMOID},
    {"Softplus", 1, 1, import_unary, FN_SOFTPLUS},
    {"Softsign", 1, 1, import_formula, SOFTSIGN},
    {"SwiGLU", 2, 2, import_formula, SWISH},
    {"Swish", 1, 1, import_formula, SWISH},
    {"ThresholdedRelu", 1, 1, import_thresholded_relu, 0},
    {0},
};
