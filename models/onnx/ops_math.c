/* ops_math.c: ONNX's elementwise ops and reductions. */
#include <math.h>
#include <string.h>

#include "models/onnx/import.h"

static void import_unary(struct import *import)
{
    import->out[0] = build_unary(import->graph, (enum function)import->variant, import->in[0]);
}

/* Folds any number of inputs from the left. */
static void import_binary(struct import *import)
{
    struct value *result = import->in[0];
    for (size_t i = 1; i < import->in_count; i++)
        result = build_binary(import->graph, (enum function)import->variant, result, import->in[i]);
    import->out[0] = result;
}

static void import_mirrored(struct import *import)
{
    import->out[0] =
        build_binary(import->graph, (enum function)import->variant, import->in[1], import->in[0]);
}

static void import_where(struct import *import)
{
    import->out[0] = build_where(import->graph, import->in[0], import->in[1], import->in[2]);
}

static void import_cast(struct import *import)
{
    /* Both concern only 8-bit floats. */
    attribute_ignore(import, "saturate");
    attribute_ignore(import, "round_mode");

    enum dtype dtype = import->in_count > 1 ? import->in[1]->dtype : attribute_dtype(import, "to");
    import->out[0] = build_cast(import->graph, import->in[0], dtype);
}

static void import_reciprocal(struct import *import)
{
    struct value *one = graph_scalar(import->graph, import->in[0]->dtype, 1);
    import->out[0] = build_binary(import->graph, FN_DIV, one, import->in[0]);
}

static void import_gelu(struct import *import)
{
    const char *form = attribute_string(import, "approximate", "none");
    bool is_tanh = strcmp(form, "tanh") == 0;
    if (!is_tanh && strcmp(form, "none") != 0)
        graph_fail(import->graph, ST_INVALID, "'approximate' is '%.20s', not none or tanh", form);
    import->out[0] = build_unary(import->graph, is_tanh ? FN_GELU_TANH : FN_GELU, import->in[0]);
}

static void import_clip(struct import *import)
{
    static const char *const names[] = {"min", "max"};
    static const enum function functions[] = {FN_MAX, FN_MIN};

    struct value *x = import->in[0];
    for (int i = 0; i < 2; i++) {
        struct value *bound = import->in[i + 1];
        double number = attribute_float(import, names[i], NAN);
        if (!isnan(number))
            bound = graph_scalar(import->graph, x->dtype, number);
        if (bound)
            x = build_binary(import->graph, functions[i], x, bound);
    }
    import->out[0] = x;
}

/* Reduces `x`, which has the input's shape, as the node asks. */
static struct value *reduce(struct import *import, struct value *x, enum reduction kind)
{
    struct integers list = import_integers(import, 1, "axes");
    bool keeps_axes = attribute_int(import, "keepdims", 1);
    bool means_none = attribute_int(import, "noop_with_empty_axes", 0);

    unsigned axes = import_axes(import, &list, x->shape.rank);
    if (list.count == 0 && !means_none)
        axes = (1U << x->shape.rank) - 1;

    struct value *result = build_reduce(import->graph, x, (struct reduce_attrs){kind, axes});
    return keeps_axes ? result : drop_axes(import->graph, result, axes);
}

static void import_reduce(struct import *import)
{
    import->out[0] = reduce(import, import->in[0], (enum reduction)import->variant);
}

static void import_reduce_l2(struct import *import)
{
    /* The squares of 16-bit floats overflow long before their root does. */
    struct graph *graph = import->graph;
    enum dtype dtype = import->in[0]->dtype;
    struct value *x = build_cast(graph, import->in[0],
                                 dtype_is_float(dtype) && dtype != DT_F64 ? DT_F32 : DT_F64);

    struct value *sum = reduce(import, build_binary(graph, FN_MUL, x, x), REDUCE_SUM);
    import->out[0] = build_cast(graph, build_unary(graph, FN_SQRT, sum), dtype);
}

static void import_cumsum(struct import *import)
{
    struct integers axis = import_integers(import, 1, "axes");
    if (axis.count != 1) {
        graph_fail(import->graph, ST_INVALID, "it needs one axis");
        return;
    }

    struct cumsum_attrs attrs = {
        .axis = import_axis(import, import_fixed(import, axis.at[0], "axis"),
                            import->in[0]->shape.rank),
        .exclusive = attribute_int(import, "exclusive", 0),
        .reverse = attribute_int(import, "reverse", 0),
    };
    import->out[0] = build_cumsum(import->graph, import->in[0], attrs);
}

const struct onnx_op onnx_math_ops[] = {
    {"Abs", 1, 1, import_unary, FN_ABS},
    {"Add", 2, 2, import_binary, FN_ADD},
    {"And", 2, 2, import_binary, FN_AND},
    {"Cast", 1, 1, import_cast, 0},
    {"CastLike", 2, 2, import_cast, 0},
    {"Clip", 1, 3, import_clip, 0},
    {"Cos", 1, 1, import_unary, FN_COS},
    {"CumSum", 2, 2, import_cumsum, 0},
    {"Div", 2, 2, import_binary, FN_DIV},
    {"Equal", 2, 2, import_binary, FN_EQUAL},
    {"Erf", 1, 1, import_unary, FN_ERF},
    {"Exp", 1, 1, import_unary, FN_EXP},
    {"Gelu", 1, 1, import_gelu, 0},
    {"Greater", 2, 2, import_mirrored, FN_LESS},
    {"GreaterOrEqual", 2, 2, import_mirrored, FN_LESS_EQUAL},
    {"HardSwish", 1, 1, import_unary, FN_HARD_SWISH},
    {"IsNaN", 1, 1, import_unary, FN_IS_NAN},
    {"Less", 2, 2, import_binary, FN_LESS},
    {"LessOrEqual", 2, 2, import_binary, FN_LESS_EQUAL},
    {"Log", 1, 1, import_unary, FN_LOG},
    {"Max", 1, ANY_NUMBER, import_binary, FN_MAX},
    {"Min", 1, ANY_NUMBER, import_binary, FN_MIN},
    {"Mul", 2, 2, import_binary, FN_MUL},
    {"Neg", 1, 1, import_unary, FN_NEG},
    {"Not", 1, 1, import_unary, FN_NOT},
    {"Or", 2, 2, import_binary, FN_OR},
    {"Pow", 2, 2, import_binary, FN_POW},
    {"Reciprocal", 1, 1, import_reciprocal, 0},
    {"ReduceL2", 1, 2, import_reduce_l2, 0},
    {"ReduceMax", 1, 2, import_reduce, REDUCE_MAX},
    {"ReduceMean", 1, 2, import_reduce, REDUCE_MEAN},
    {"ReduceMin", 1, 2, import_reduce, REDUCE_MIN},
    {"ReduceSum", 1, 2, import_reduce, REDUCE_SUM},
    {"Relu", 1, 1, import_unary, FN_RELU},
    {"Sigmoid", 1, 1, import_unary, FN_SIGMOID},
    {"Sin", 1, 1, import_unary, FN_SIN},
    {"Sqrt", 1, 1, import_unary, FN_SQRT},
    {"Sub", 2, 2, import_binary, FN_SUB},
    {"Sum", 1, ANY_NUMBER, import_binary, FN_ADD},
    {"Tanh", 1, 1, import_unary, FN_TANH},
    {"Where", 3, 3, import_where, 0},
    {0},
};
