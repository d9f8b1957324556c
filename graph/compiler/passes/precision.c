/* precision.c: brings a graph to the precision that was asked for.
 *
 * The inputs and outputs keep their types, and FP64 nodes are left alone. In 16 bits, the nodes
 * that hold the weights are narrow, and what follows them stays so for as long as that is safe.
 * Everything else is FP32: positions and their angles, masks, squares, quotients and long sums. */
#include <math.h>

#include "graph/compiler/passes/passes.h"
#include "graph/ir/fold.h"

#define F16_LARGEST 65504.0
#define F16_LEAST_NORMAL 0x1p-14

/* Real models stack a few views. The bound keeps a long chain from taking quadratic time. */
#define MOST_VIEWS 8

/* Smaller products gain nothing from bytes, and average their errors out over too few terms. */
#define LEAST_INT8_DEPTH 32
#define LEAST_INT8_WIDTH 16

/* Their results are about as large as their inputs, or as their product. */
static const bool is_tame[FN_COUNT] = {
    [FN_ABS] = true,  [FN_NEG] = true,       [FN_RELU] = true,       [FN_ERF] = true,
    [FN_TANH] = true, [FN_SIGMOID] = true,   [FN_HARD_SWISH] = true, [FN_GELU] = true,
    [FN_ADD] = true,  [FN_GELU_TANH] = true, [FN_SUB] = true,        [FN_MUL] = true,
    [FN_MIN] = true,  [FN_MAX] = true,       [FN_WHERE] = true,
};

static bool may_change(const struct value *value)
{
    return value && dtype_is_float(value->dtype) && value->dtype != DT_F64;
}

/* The value that this one is a view of, or else itself. */
static const struct value *behind_views(const struct value *value)
{
    for (int i = 0; i < MOST_VIEWS && value->producer && value->producer->op->view; i++)
        value = value->producer->in[0];
    return value;
}

/* Whether FP16 is known to have the range for it. An epsilon would vanish. Each look at a constant
 * is charged, since any number of nodes may read one. */
static bool fits_16_bits(struct graph *graph, const struct value *value)
{
    double number;
    value = behind_views(value);
    if (value_is_scalar(value, &number) && number != 0 && fabs(number) < F16_LEAST_NORMAL)
        return false;
    if (value->kind == VALUE_CONSTANT)
        return fold_afford(graph, 0, value_stored_elements(value)) &&
               is_bounded_by(value, F16_LARGEST);
    return value_function(value, FN_SIN) || value_function(value, FN_COS);
}

static bool is_always_narrow(struct graph *graph, const struct node *node)
{
    const struct op *op = node->op;
    if (op == &op_gather)
        return may_change(node->in[0]) && node->in[0]->kind == VALUE_CONSTANT &&
               node->in[0]->shape.rank > 1 && fits_16_bits(graph, node->in[0]);
    return op == &op_linear || op == &op_conv || op == &op_conv_transpose || op == &op_attention;
}

static bool may_stay_narrow(struct graph *graph, const struct node *node, enum dtype narrow)
{
    const struct op *op = node->op;
    bool has_narrow = false;
    for (int i = 0; i < MAX_INPUTS; i++)
        has_narrow |=
            node->in[i] && node->in[i]->dtype == narrow && node->in[i]->kind != VALUE_CONSTANT;
    if (!has_narrow)
        return false;
    if (op == &op_matmul || op == &op_layer_norm || op == &op_softmax || op == &op_pool)
        return true;

    bool is_safe = op == &op_elementwise
                       ? is_tame[node->attrs.kernel.function] && node->in[0] != node->in[1]
                       : op->moved_inputs != 0;
    for (int i = 0; i < MAX_INPUTS && is_safe; i++)
        if (may_change(node->in[i]) && node->in[i]->dtype != narrow)
            is_safe = fits_16_bits(graph, node->in[i]);
    return is_safe;
}

/* A constant that repeats its elements is converted as it is stored, and not as it is seen. */
static struct value *convert_constant(struct graph *graph, struct value *constant, enum dtype dtype)
{
    int64_t stored = value_stored_elements(constant);
    if (value_elements(constant) < stored)
        return build_cast(graph, constant, dtype);

    struct view flat =
        view_dense(graph->dims, &(struct dims){1, {dim_constant(graph->dims, stored)}});
    struct value *whole = graph_view_of(graph, constant, &flat);
    struct value *converted = build_cast(graph, whole, dtype);
    value_discard(whole);
    if (converted->kind != VALUE_CONSTANT)
        return build_cast(graph, constant, dtype);

    converted = graph_view_of(graph, converted, constant->view);
    converted->name = constant->name;
    return converted;
}

/* A view of a constant becomes that view of the converted constant, so that no step converts it.
 * That constant is kept in the note of the original, for its other readers. */
static struct value *convert(struct graph *graph, struct value *value, enum dtype dtype)
{
    if (value->dtype == dtype || behind_views(value)->kind != VALUE_CONSTANT)
        return build_cast(graph, value, dtype);

    if (value->producer) {
        struct node draft = *value->producer;
        draft.in[0] = convert(graph, draft.in[0], dtype);
        return graph_add(graph, &draft);
    }

    struct value *known = value->note;
    return known && known->dtype == dtype ? known
                                          : (value->note = convert_constant(graph, value, dtype));
}

/* A mask's -FLT_MAX would round to -inf, and turn a row that is all padding into zeros or NaN. */
static void bound_bias(struct graph *graph, struct node *attention, enum dtype narrow)
{
    struct value *bias = attention->in[3];
    if (!bias || bias->dtype == narrow || fits_16_bits(graph, bias))
        return;

    attention->in[3] =
        build_binary(graph, FN_MAX, bias, graph_scalar(graph, bias->dtype, -F16_LARGEST));
    if (attention->attrs.kernel.attention.hiding_bias != 0)
        attention->attrs.kernel.attention.hiding_bias = -F16_LARGEST;
}

static struct value *add_in_type(struct graph *graph, struct node *draft, enum dtype wanted)
{
    const struct op *op = draft->op;
    bool is_cast = op == &op_elementwise && draft->attrs.kernel.function == FN_COPY;
    if (is_cast && dtype_is_float(draft->dtype) && draft->dtype != DT_F64)
        return may_change(draft->in[0]) ? draft->in[0] : build_cast(graph, draft->in[0], DT_F32);
    if (is_cast || op->view)
        return graph_add(graph, draft);

    bool is_narrow = wanted != DT_F32 &&
                     (is_always_narrow(graph, draft) || may_stay_narrow(graph, draft, wanted));
    enum dtype dtype = is_narrow ? wanted : DT_F32;
    if (op == &op_attention && is_narrow)
        bound_bias(graph, draft, dtype);
    for (int i = 0; i < MAX_INPUTS; i++) {
        struct value *given = draft->in[i];
        if (!may_change(given))
            continue;

        draft->in[i] = convert(graph, given, dtype);
        if (draft->in[i] != given && draft->in[i]->kind == VALUE_CONSTANT)
            value_discard(given);
    }
    return graph_add(graph, draft);
}

/* A plugin's op has kernels for the types that its file gives it. */
static struct value *add_as_written(struct graph *graph, struct node *draft,
                                    const struct node *original)
{
    for (int i = 0; i < MAX_INPUTS; i++)
        if (may_change(draft->in[i]))
            draft->in[i] = convert(graph, draft->in[i], original->in[i]->dtype);
    return graph_add(graph, draft);
}

static bool may_round_factors(const struct node *node, enum precision precision)
{
    if ((node->op != &op_linear && node->op != &op_matmul) || !may_change(node->in[0]))
        return false;
    if (precision == PRECISION_TF32)
        return node->in[0]->dtype == DT_F32;

    const struct dims *weight = &node->in[1]->shape;
    return node->op == &op_linear && weight->at[0]->low >= LEAST_INT8_DEPTH &&
           weight->at[1]->low >= LEAST_INT8_WIDTH;
}

struct value *add_in_precision(struct graph *graph, struct node *draft, const struct node *original)
{
    static const enum dtype types[PRECISION_INT8 + 1] = {
        [PRECISION_F32] = DT_F32, [PRECISION_F16] = DT_F16, [PRECISION_BF16] = DT_BF16};

    if (draft->op->find_kernel)
        return add_as_written(graph, draft, original);
    if (types[graph->precision] != DT_NONE)
        return add_in_type(graph, draft, types[graph->precision]);

    if (may_round_factors(draft, graph->precision))
        draft->attrs.kernel.product.precision = graph->precision;
    return graph_add(graph, draft);
}
