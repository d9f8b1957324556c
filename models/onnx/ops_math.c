/* ops_math.c: ONNX's elementwise ops. */
#include <float.h>
#include <math.h>

#include "graph/ops/bit_cast.h"
#include "models/onnx/import.h"

void import_unary(struct import *import)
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

    enum dtype dtype =
        import->in_count > 1 ? import->in[1]->dtype : attribute_any_dtype(import, "to", DT_NONE);
    import->out[0] = build_cast(import->graph, import->in[0], dtype);
}

static void import_bit_cast(struct import *import)
{
    import->out[0] =
        build_bit_cast(import->graph, import->in[0], attribute_dtype(import, "to", DT_NONE));
}

static void import_reciprocal(struct import *import)
{
    struct value *one = graph_scalar(import->graph, import->in[0]->dtype, 1);
    import->out[0] = build_binary(import->graph, FN_DIV, one, import->in[0]);
}

static void import_ceil(struct import *import)
{
    import->out[0] = round_up(import->graph, import->in[0]);
}

static void import_mean(struct import *import)
{
    import_binary(import);
    import->out[0] = with_number(import->graph, FN_DIV, import->out[0], (double)import->in_count);
}

static void import_mod(struct import *import)
{
    enum function function = attribute_int(import, "fmod", 0) ? FN_FMOD : FN_MOD;
    import->out[0] = build_binary(import->graph, function, import->in[0], import->in[1]);
}

static void import_xor(struct import *import)
{
    struct graph *graph = import->graph;
    import->out[0] =
        build_binary(graph, FN_EQUAL, build_unary(graph, FN_NOT, import->in[0]), import->in[1]);
}

static void import_bitwise_not(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *ones = build_cast(graph, graph_scalar(graph, DT_I64, -1), import->in[0]->dtype);
    import->out[0] = build_binary(graph, FN_BIT_XOR, import->in[0], ones);
}

static void import_bit_shift(struct import *import)
{
    static const char *const directions[] = {"LEFT", "RIGHT", NULL};
    if (!attribute_string(import, "direction", NULL))
        graph_fail(import->graph, ST_INVALID, "it needs the attribute 'direction'");

    enum function function =
        attribute_choice(import, "direction", directions) ? FN_SHIFT_RIGHT : FN_SHIFT_LEFT;
    import->out[0] = build_binary(import->graph, function, import->in[0], import->in[1]);
}

static void import_is_inf(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    if (!require_floats(graph, &(struct node){NODE_INPUTS(x)}))
        return;

    /* Nothing equals NaN. */
    double low = attribute_int(import, "detect_negative", 1) ? -INFINITY : NAN;
    double high = attribute_int(import, "detect_positive", 1) ? INFINITY : NAN;
    import->out[0] = build_binary(graph, FN_OR, with_number(graph, FN_EQUAL, x, low),
                                  with_number(graph, FN_EQUAL, x, high));
}

/* A bound that is left out is the type's last finite number, so no infinity passes. */
static void import_clip(struct import *import)
{
    static const char *const names[] = {"min", "max"};
    static const enum function functions[] = {FN_MAX, FN_MIN};
    static const double largest[DT_COUNT] = {
        [DT_F16] = 65504, [DT_BF16] = 0x1.FEp127, [DT_F32] = FLT_MAX, [DT_F64] = DBL_MAX};

    struct value *x = import->in[0];
    for (int i = 0; i < 2; i++) {
        struct value *bound = import->in[i + 1];
        double number = attribute_float(import, names[i], NAN);
        if (isnan(number) && !bound && dtype_is_float(x->dtype))
            number = i == 0 ? -largest[x->dtype] : largest[x->dtype];
        if (!isnan(number))
            bound = graph_scalar(import->graph, x->dtype, number);
        if (bound)
            x = build_binary(import->graph, functions[i], x, bound);
    }
    import->out[0] = x;
}

const struct onnx_op onnx_math_ops[] = {
    {"Abs", 1, 1, import_unary, FN_ABS},
    {"Acos", 1, 1, import_unary, FN_ACOS},
    {"Acosh", 1, 1, import_unary, FN_ACOSH},
    {"Add", 2, 2, import_binary, FN_ADD},
    {"And", 2, 2, import_binary, FN_AND},
    {"Asin", 1, 1, import_unary, FN_ASIN},
    {"Asinh", 1, 1, import_unary, FN_ASINH},
    {"Atan", 1, 1, import_unary, FN_ATAN},
    {"Atanh", 1, 1, import_unary, FN_ATANH},
    {"BitCast", 1, 1, import_bit_cast, 0},
    {"BitShift", 2, 2, import_bit_shift, 0},
    {"BitwiseAnd", 2, 2, import_binary, FN_BIT_AND},
    {"BitwiseNot", 1, 1, import_bitwise_not, 0},
    {"BitwiseOr", 2, 2, import_binary, FN_BIT_OR},
    {"BitwiseXor", 2, 2, import_binary, FN_BIT_XOR},
    {"Cast", 1, 1, import_cast, 0},
    {"CastLike", 2, 2, import_cast, 0},
    {"Ceil", 1, 1, import_ceil, 0},
    {"Clip", 1, 3, import_clip, 0},
    {"Cos", 1, 1, import_unary, FN_COS},
    {"Cosh", 1, 1, import_unary, FN_COSH},
    {"Div", 2, 2, import_binary, FN_DIV},
    {"Equal", 2, 2, import_binary, FN_EQUAL},
    {"Erf", 1, 1, import_unary, FN_ERF},
    {"Exp", 1, 1, import_unary, FN_EXP},
    {"Expm1", 1, 1, import_unary, FN_EXPM1},
    {"Floor", 1, 1, import_unary, FN_FLOOR},
    {"Greater", 2, 2, import_mirrored, FN_LESS},
    {"GreaterOrEqual", 2, 2, import_mirrored, FN_LESS_EQUAL},
    {"IsInf", 1, 1, import_is_inf, 0},
    {"IsNaN", 1, 1, import_unary, FN_IS_NAN},
    {"Less", 2, 2, import_binary, FN_LESS},
    {"LessOrEqual", 2, 2, import_binary, FN_LESS_EQUAL},
    {"Log", 1, 1, import_unary, FN_LOG},
    {"Log1p", 1, 1, import_unary, FN_LOG1P},
    {"Max", 1, ANY_NUMBER, import_binary, FN_MAX},
    {"Mean", 1, ANY_NUMBER, import_mean, FN_ADD},
    {"Min", 1, ANY_NUMBER, import_binary, FN_MIN},
    {"Mod", 2, 2, import_mod, 0},
    {"Mul", 2, 2, import_binary, FN_MUL},
    {"Neg", 1, 1, import_unary, FN_NEG},
    {"Not", 1, 1, import_unary, FN_NOT},
    {"Or", 2, 2, import_binary, FN_OR},
    {"Pow", 2, 2, import_binary, FN_POW},
    {"Reciprocal", 1, 1, import_reciprocal, 0},
    {"Round", 1, 1, import_unary, FN_ROUND},
    {"Sign", 1, 1, import_unary, FN_SIGN},
    {"Sin", 1, 1, import_unary, FN_SIN},
    {"Sinh", 1, 1, import_unary, FN_SINH},
    {"Sqrt", 1, 1, import_unary, FN_SQRT},
    {"Sub", 2, 2, import_binary, FN_SUB},
    {"Sum", 1, ANY_NUMBER, import_binary, FN_ADD},
    {"Tan", 1, 1, import_unary, FN_TAN},
    {"Tanh", 1, 1, import_unary, FN_TANH},
    {"Where", 3, 3, import_where, 0},
    {"Xor", 2, 2, import_xor, 0},
    {0},
};
