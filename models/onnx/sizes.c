#include "models/onnx/sizes.h"

#include <math.h>

#include "base/macros.h"
#include "graph/ir/late.h"
#include "models/onnx/compose.h"

/* Exports take 5 to 30. The bound keeps the work for each operand constant. */
#define MAX_VISITS 256

#define MAX_DENOMINATOR (1 << 20)
#define MAX_CONSTANT 0x1p40

/* A value's elements, exactly. The numerators are INT64 or BOOL, or NULL if they are not known. */
struct fractions {
    struct value *numerators;
    int64_t denominator;
};

static const struct fractions unknown = {NULL, 1};

struct size_trace {
    struct graph *graph;
    int visits;
};

static struct fractions follow(struct size_trace *trace, struct value *value);

static struct value *times(struct graph *graph, struct value *x, int64_t factor)
{
    return factor == 1 ? x : with_number(graph, FN_MUL, x, (double)factor);
}

/* Any other quotient was rounded, though never across a whole number. */
static bool is_exact(struct fractions x)
{
    return __builtin_popcountll((uint64_t)x.denominator) == 1;
}

static struct fractions read_floats(struct graph *graph, const struct value *constant)
{
    struct tensor tensor = value_tensor(constant);
    int64_t count = value_elements(constant);
    double numbers[MAX_CONTENTS];
    int64_t denominator = 1;

    for (int64_t i = 0; i < count; i++) {
        numbers[i] = element_load_double(tensor.data, tensor.dtype,
                                         tensor_offset(&tensor, tensor.shape.rank, i));
        if (!(fabs(numbers[i]) <= MAX_CONSTANT) || fmod(numbers[i] * MAX_DENOMINATOR, 1) != 0)
            return unknown;
        while (fmod(numbers[i] * (double)denominator, 1) != 0)
            denominator *= 2;
    }

    const struct dim *numerators[MAX_CONTENTS];
    for (int64_t i = 0; i < count; i++)
        numerators[i] = dim_constant(graph->dims, (int64_t)(numbers[i] * (double)denominator));
    return (struct fractions){graph_sizes(graph, DT_I64, &tensor.shape, numerators), denominator};
}

/* Makes it a condition that the node's type holds its result with no rounding. */
static struct fractions require_exact(struct graph *graph, const struct node *node,
                                      struct fractions result)
{
    static const int digits[DT_COUNT] = {
        [DT_BF16] = 8, [DT_F16] = 11, [DT_F32] = 24, [DT_F64] = 53};
    struct dim_table *dims = graph->dims;
    const struct value *floats = node->out[0];
    if (!dtype_is_float(floats->dtype) || !result.numerators->contents)
        return result;

    const struct dim *limit = dim_constant(dims, INT64_C(1) << digits[floats->dtype]);
    for (int64_t i = 0; i < value_elements(floats); i++) {
        const struct dim *size = result.numerators->contents[i];
        const struct dim *magnitude = dim_max(dims, size, dim_sub(dims, &dim_zero, size));
        graph_require(graph, dim_less_equal(dims, magnitude, limit), floats, NULL,
                      "a size that passes through floats must be small enough to stay exact");
    }
    return result;
}

static struct value *round_down(struct graph *graph, struct fractions x)
{
    if (x.denominator == 1)
        return x.numerators;
    struct value *excess = with_number(graph, FN_MOD, x.numerators, (double)x.denominator);
    return with_number(graph, FN_DIV, build_binary(graph, FN_SUB, x.numerators, excess),
                       (double)x.denominator);
}

static struct fractions cast(struct graph *graph, const struct node *node, struct fractions x)
{
    enum dtype dtype = node->out[0]->dtype;
    if (dtype == DT_BOOL)
        return (struct fractions){build_cast(graph, x.numerators, DT_BOOL), 1};

    x.numerators = build_cast(graph, x.numerators, DT_I64);
    if (dtype_is_float(dtype))
        return require_exact(graph, node, x);
    if (dtype != DT_I64 && dtype != DT_I32)
        return unknown;
    if (x.denominator == 1)
        return x;
    return (struct fractions){with_number(graph, FN_DIV, x.numerators, (double)x.denominator), 1};
}

static struct fractions divide(struct graph *graph, const struct node *node,
                               const struct fractions *in)
{
    double divisor;
    if (!value_is_scalar(in[1].numerators, &divisor) || divisor < 1 || divisor > MAX_DENOMINATOR)
        return unknown;

    struct value *numerators = times(graph, in[0].numerators, in[1].denominator);
    return require_exact(graph, node,
                         (struct fractions){build_expand(graph, numerators, &node->out[0]->shape),
                                            in[0].denominator * (int64_t)divisor});
}

/* For an op that gives the same on numerators, once they have one denominator. */
static struct fractions apply_to_numerators(struct graph *graph, const struct node *node,
                                            const struct fractions *in)
{
    int64_t denominator = 1;
    for (int i = 0; i < node->in_count && node->in[i]; i++)
        denominator = MAX(denominator, in[i].denominator);

    struct node draft = *node;
    for (int i = 0; i < node->in_count && node->in[i]; i++) {
        int64_t factor = dtype_is_float(node->in[i]->dtype) ? denominator / in[i].denominator : 1;
        draft_set_input(graph, &draft, i, times(graph, in[i].numerators, factor));
    }
    struct value *result = graph_add(graph, &draft);
    return (struct fractions){result, result->dtype == DT_BOOL ? 1 : denominator};
}

static struct fractions compute(struct graph *graph, const struct node *node,
                                const struct fractions *in)
{
    switch (node->attrs.kernel.function) {
    case FN_MUL:
        return require_exact(
            graph, node,
            (struct fractions){build_binary(graph, FN_MUL, in[0].numerators, in[1].numerators),
                               in[0].denominator * in[1].denominator});
    case FN_DIV:
        return dtype_is_float(node->out[0]->dtype) ? divide(graph, node, in)
                                                   : apply_to_numerators(graph, node, in);
    case FN_ADD:
    case FN_SUB:
        return require_exact(graph, node, apply_to_numerators(graph, node, in));
    case FN_MIN:
    case FN_MAX:
    case FN_MOD:
    case FN_FMOD:
    case FN_LESS:
    case FN_LESS_EQUAL:
    case FN_EQUAL:
    case FN_NOT:
    case FN_AND:
    case FN_OR:
    case FN_WHERE:
        return apply_to_numerators(graph, node, in);
    default:
        return unknown;
    }
}

static bool is_whole_product(const struct node *node, struct fractions x)
{
    return node->op == &op_reduce && node->attrs.kernel.reduce.kind == REDUCE_PRODUCT &&
           value_elements(node->out[0]) == 1 && x.denominator == 1;
}

static struct fractions follow_node(struct size_trace *trace, const struct node *node)
{
    struct graph *graph = trace->graph;
    if (node->in_count > MAX_CONTENTS)
        return unknown;

    struct fractions in[MAX_CONTENTS] = {0};
    bool are_exact = true;
    for (int i = 0; i < node->in_count && node->in[i]; i++) {
        in[i] = follow(trace, node->in[i]);
        if (!in[i].numerators)
            return unknown;
        are_exact &= is_exact(in[i]);
    }
    if (!in[0].numerators)
        return unknown;

    const struct value *result = node->out[0];
    if (value_function(result, FN_FLOOR))
        return (struct fractions){round_down(graph, in[0]), 1};
    if (value_function(result, FN_COPY))
        return cast(graph, node, in[0]);
    if (value_function(result, FN_NEG) || node->op->view)
        return apply_to_numerators(graph, node, in);

    if (is_whole_product(node, in[0])) {
        struct value *product = multiply_sizes(graph, in[0].numerators);
        return require_exact(graph, node,
                             (struct fractions){build_reshape(graph, product, &result->shape), 1});
    }
    if (are_exact && node->op == &op_elementwise)
        return compute(graph, node, in);
    if (are_exact && (node->op == &op_concat || node->op == &op_gather))
        return apply_to_numerators(graph, node, in);
    return unknown;
}

static struct fractions follow(struct size_trace *trace, struct value *value)
{
    struct graph *graph = trace->graph;
    int64_t count = value_elements(value);
    if (count < 0 || count > MAX_CONTENTS || trace->visits++ >= MAX_VISITS)
        return unknown;

    struct fractions result = unknown;
    if (value->contents)
        result.numerators = value->dtype == DT_BOOL ? value : build_cast(graph, value, DT_I64);
    else if (value->kind == VALUE_CONSTANT && dtype_is_float(value->dtype))
        result = read_floats(graph, value);
    else if (value->producer)
        result = follow_node(trace, value->producer);

    bool is_known = result.numerators && result.numerators->contents && graph_is_ok(graph);
    return is_known && result.denominator <= MAX_DENOMINATOR ? result : unknown;
}

struct value *as_sizes(struct graph *graph, struct value *value)
{
    if (value->contents)
        return value;

    struct fractions result = follow(&(struct size_trace){.graph = graph}, value);
    return result.denominator == 1 ? result.numerators : NULL;
}

/* Whether the node's result would have contents if its inputs had. */
static bool carries_contents(const struct node *node)
{
    const struct op *op = node->op;
    bool carries = op->view || op->apply || op->moved_inputs;
    for (int i = 0; i < node->in_count && carries; i++) {
        const struct value *x = node->in[i];
        if (!x)
            continue;
        carries =
            (x->dtype == DT_I64 || x->dtype == DT_I32 || x->dtype == DT_BOOL) &&
            value_elements(x) >= 0 && value_elements(x) <= MAX_CONTENTS &&
            (!op->moved_inputs || has_operand(op->moved_inputs, i) || x->kind == VALUE_CONSTANT);
    }
    return carries;
}

/* Only what is unknown becomes late, so that a shape of (batch, n, 64) keeps its first and last. */
static struct value *resolve_unknown(struct size_trace *trace, struct value *value)
{
    struct graph *graph = trace->graph;
    struct value *known = value->resolved ? value->resolved : as_sizes(graph, value);
    const struct node *node = value->producer;

    if (!known && node && value_elements(value) <= MAX_CONTENTS && carries_contents(node) &&
        trace->visits++ < MAX_VISITS) {
        struct node draft = *node;
        for (int i = 0; i < node->in_count; i++)
            if (node->in[i])
                draft_set_input(
                    graph, &draft, i,
                    build_cast(graph, resolve_unknown(trace, node->in[i]), node->in[i]->dtype));
        struct value *result = graph_add(graph, &draft);
        known = value->resolved = result->contents ? result : NULL;
    }
    return known ? known : build_resolve(graph, value);
}

const struct value *resolve_sizes(struct graph *graph, struct value *value)
{
    value = resolve_unknown(&(struct size_trace){.graph = graph}, value);
    return graph_is_ok(graph) ? value : NULL;
}

struct value *multiply_sizes(struct graph *graph, const struct value *x)
{
    const struct dim *product = &dim_one;
    for (int64_t i = 0; i < value_elements(x); i++)
        product = dim_mul(graph->dims, product, x->contents[i]);
    return graph_sizes(graph, x->dtype, &(struct shape){1, {1}}, &product);
}
