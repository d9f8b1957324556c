/* elementwise.c: one op for all the functions of kernels/ops.h, casts included. */
#include "graph/ir/build.h"
#include "graph/ops/strings.h"

static const struct function_info *function_of(const struct node *node)
{
    return &function_table[node->attrs.kernel.function];
}

/* DT_NONE if the function does not take these inputs. */
static enum dtype result_dtype(const struct node *node)
{
    enum dtype a = node->in[0]->dtype;
    enum dtype b = node->in[1] ? node->in[1]->dtype : a;

    switch (function_of(node)->types) {
    case TYPES_CONVERT:
        return node->dtype;
    case TYPES_NUMBER:
        return a == b && a != DT_BOOL ? a : DT_NONE;
    case TYPES_FLOAT:
        return dtype_is_float(a) ? a : DT_NONE;
    case TYPES_INTEGER:
        return a == b && dtype_is_integer(a) ? a : DT_NONE;
    case TYPES_POWER:
        return a != DT_BOOL && b != DT_BOOL ? a : DT_NONE;
    case TYPES_COMPARE:
        return a == b ? DT_BOOL : DT_NONE;
    case TYPES_LOGIC:
        return a == DT_BOOL && b == DT_BOOL ? DT_BOOL : DT_NONE;
    default:
        return a == DT_BOOL && node->in[2] && b == node->in[2]->dtype ? b : DT_NONE;
    }
}

static void elementwise_infer(struct graph *graph, struct node *node)
{
    const struct function_info *function = function_of(node);
    enum dtype dtype = result_dtype(node);
    if (dtype == DT_NONE) {
        struct error types = {""};
        for (int i = 0; i < function->inputs; i++)
            error_append(&types, "%s%s", i > 0 ? " and " : "", dtype_name(node->in[i]->dtype));
        graph_fail(graph, ST_INVALID, "%s does not take %s", function->name, types.text);
        return;
    }

    struct dims shape = node->in[0]->shape;
    for (int i = 1; i < function->inputs; i++)
        shape = broadcast_dims(graph, &shape, &node->in[i]->shape, node->in[i - 1], node->in[i]);
    node_set_output(graph, node, 0, dtype, &shape);
}

/* f(expand(x)) is expand(f(x)). Besides saving work, this shows along which axes a mask varies. */
static struct value *apply_before_expanding(struct graph *graph, const struct node *node)
{
    struct node narrow = *node;
    bool is_narrower = false;
    for (int i = 0; i < function_of(node)->inputs; i++) {
        const struct node *expand = value_producer(node->in[i], &op_expand);
        if (expand) {
            draft_set_input(graph, &narrow, i, expand->in[0]);
            is_narrower = true;
        }
    }
    return is_narrower ? build_expand(graph, graph_add(graph, &narrow), &node->out[0]->shape)
                       : NULL;
}

/* Spelled out, x - log(sum(exp(x))) loses the terms that are small beside the largest. */
static struct value *as_log_softmax(struct graph *graph, struct value *x, const struct value *shift)
{
    const struct node *log = value_function(shift, FN_LOG);
    const struct node *sum = log ? value_producer(log->in[0], &op_reduce) : NULL;
    const struct node *exp = sum ? value_function(sum->in[0], FN_EXP) : NULL;
    if (!exp || exp->in[0] != x || sum->attrs.kernel.reduce.kind != REDUCE_SUM)
        return NULL;

    unsigned axes = sum->attrs.kernel.reduce.axes;
    return __builtin_popcount(axes) == 1 ? build_log_softmax(graph, x, __builtin_ctz(axes)) : NULL;
}

static struct value *elementwise_simplify(struct graph *graph, const struct node *node)
{
    enum function function = node->attrs.kernel.function;
    if (function == FN_COPY && node->dtype == node->in[0]->dtype)
        return node->in[0];
    if (function == FN_COPY && (node->dtype == DT_BYTES || node->in[0]->dtype == DT_BYTES))
        return build_string_cast(graph, node->in[0], node->dtype);
    if (function == FN_EQUAL && node->in[0]->dtype == DT_BYTES)
        return build_map_strings(graph, (struct string_attrs){.function = STRING_EQUAL},
                                 node->in[0], node->in[1]);

    double truth;
    for (int i = 0; i < 2 && function == FN_AND; i++)
        if (value_is_scalar(node->in[i], &truth) && truth != 0)
            return build_expand(graph, node->in[1 - i], &node->out[0]->shape);

    struct value *fused =
        function == FN_SUB ? as_log_softmax(graph, node->in[0], node->in[1]) : NULL;
    return fused ? fused : apply_before_expanding(graph, node);
}

static const struct dim *cast_size(struct dim_table *dims, enum dtype dtype, const struct dim *size)
{
    if (dtype == DT_BOOL)
        return dim_sub(dims, &dim_one, dim_equal(dims, size, &dim_zero));
    return dtype == DT_I64 || dtype == DT_I32 ? size : NULL;
}

/* Dims round down. */
static const struct dim *divide_toward_zero(struct dim_table *dims, const struct dim *a,
                                            const struct dim *b)
{
    const struct dim *rounded_up =
        dim_sub(dims, &dim_zero, dim_div(dims, dim_sub(dims, &dim_zero, a), b));
    return dim_select(dims, dim_less(dims, a, &dim_zero), rounded_up, dim_div(dims, a, b));
}

/* 0 where b is 0, as in the kernels. */
static const struct dim *remainder_of(struct dim_table *dims, const struct dim *a,
                                      const struct dim *b, dim_operation *divide)
{
    return dim_select(dims, dim_less(dims, &dim_zero, b),
                      dim_sub(dims, a, dim_mul(dims, divide(dims, a, b), b)), &dim_zero);
}

static const struct dim *elementwise_apply(struct dim_table *dims, const struct node *node,
                                           const struct dim *const *elements)
{
    static dim_operation *const operations[FN_COUNT] = {
        [FN_ADD] = dim_add,     [FN_SUB] = dim_sub,   [FN_MUL] = dim_mul,
        [FN_MIN] = dim_min,     [FN_MAX] = dim_max,   [FN_AND] = dim_min,
        [FN_OR] = dim_max,      [FN_LESS] = dim_less, [FN_LESS_EQUAL] = dim_less_equal,
        [FN_EQUAL] = dim_equal,
    };
    enum function function = node->attrs.kernel.function;
    const struct dim *a = elements[0];
    const struct dim *b = elements[1];

    switch (function) {
    case FN_COPY:
        return cast_size(dims, node->dtype, a);
    case FN_NEG:
        return dim_sub(dims, &dim_zero, a);
    case FN_NOT:
        return dim_sub(dims, &dim_one, a);
    case FN_DIV:
        return b->low >= 0 ? divide_toward_zero(dims, a, b) : NULL;
    case FN_MOD:
        return b->low >= 0 ? remainder_of(dims, a, b, dim_div) : NULL;
    case FN_FMOD:
        return b->low >= 0 ? remainder_of(dims, a, b, divide_toward_zero) : NULL;
    case FN_WHERE:
        return dim_select(dims, a, b, elements[2]);
    default:
        return operations[function] ? operations[function](dims, a, b) : NULL;
    }
}

static const char *elementwise_label(const struct node *node)
{
    return node->attrs.kernel.function == FN_COPY ? "cast" : function_of(node)->name;
}

static enum narrowing elementwise_narrowing(const struct node *node)
{
    /* Their results are about as large as their inputs, or as their product. */
    static const bool is_tame[FN_COUNT] = {
        [FN_ABS] = true,  [FN_NEG] = true,       [FN_RELU] = true,       [FN_ERF] = true,
        [FN_TANH] = true, [FN_SIGMOID] = true,   [FN_HARD_SWISH] = true, [FN_GELU] = true,
        [FN_ADD] = true,  [FN_GELU_TANH] = true, [FN_SUB] = true,        [FN_MUL] = true,
        [FN_MIN] = true,  [FN_MAX] = true,       [FN_WHERE] = true,
    };

    enum function function = node->attrs.kernel.function;
    if (function == FN_COPY)
        return NARROW_AS_CAST;
    return is_tame[function] && node->in[0] != node->in[1] ? NARROW_IN_RANGE : NARROW_NEVER;
}

const struct op op_elementwise = {
    .name = "elementwise",
    .most_inputs = FUNCTION_MAX_INPUTS,
    .attrs_bytes = sizeof(enum function),
    .infer = elementwise_infer,
    .follow = follow_from_end,
    .simplify = elementwise_simplify,
    .apply = elementwise_apply,
    .label = elementwise_label,
    .broadcasts = true,
    .in_place = true,
    .precision = {.narrowing_of = elementwise_narrowing},
};

struct value *build_binary(struct graph *graph, enum function function, struct value *a,
                           struct value *b)
{
    return graph_add(graph, &(struct node){.op = &op_elementwise,
                                           NODE_INPUTS(a, b),
                                           .attrs.kernel.function = function,
                                           .dtype = a->dtype});
}

struct value *build_unary(struct graph *graph, enum function function, struct value *x)
{
    return build_binary(graph, function, x, NULL);
}

struct value *build_where(struct graph *graph, struct value *condition, struct value *then,
                          struct value *otherwise)
{
    return graph_add(graph, &(struct node){.op = &op_elementwise,
                                           NODE_INPUTS(condition, then, otherwise),
                                           .attrs.kernel.function = FN_WHERE});
}

struct value *build_cast(struct graph *graph, struct value *x, enum dtype dtype)
{
    return graph_add(graph, &(struct node){.op = &op_elementwise,
                                           NODE_INPUTS(x),
                                           .attrs.kernel.function = FN_COPY,
                                           .dtype = dtype});
}

const struct node *value_function(const struct value *value, enum function function)
{
    const struct node *node = value_producer(value, &op_elementwise);
    return node && node->attrs.kernel.function == function ? node : NULL;
}
