/* functions.cuh: the functions of ops.h on values. A unary one ignores `b`. */
#pragma once

#include "kernels/gpu/programs/elements.cuh"

template <class T> DEVICE T sigmoid(T x)
{
    return 1 / (1 + exp(-x));
}

template <class T> DEVICE T apply_real(function function, T a, T b)
{
    switch (function) {
    case FN_ABS:
        return fabs(a);
    case FN_NEG:
        return -a;
    case FN_RELU:
        return a < 0 ? 0 : a;
    case FN_SQRT:
        return sqrt(a);
    case FN_EXP:
        return exp(a);
    case FN_LOG:
        return log(a);
    case FN_SIN:
        return sin(a);
    case FN_COS:
        return cos(a);
    case FN_ERF:
        return erf(a);
    case FN_TANH:
        return tanh(a);
    case FN_SIGMOID:
        return sigmoid(a);
    case FN_GELU: /* in forms that do not cancel below 0 */
        return a / 2 * erfc(-a * (T)M_SQRT1_2);
    case FN_GELU_TANH:
        return a * sigmoid((T)(M_SQRT2 * M_2_SQRTPI) * (a + (T)0.044715 * a * a * a));
    case FN_IS_NAN:
        return isnan(a);
    case FN_ADD:
        return a + b;
    case FN_SUB:
        return a - b;
    case FN_MUL:
        return a * b;
    case FN_DIV:
        return a / b;
    case FN_MIN:
        return a < b || isnan(a) ? a : b;
    case FN_MAX:
        return a > b || isnan(a) ? a : b;
    case FN_POW:
        return pow(a, b);
    case FN_EQUAL:
        return a == b;
    case FN_LESS:
        return a < b;
    case FN_LESS_EQUAL:
        return a <= b;
    default:
        return a;
    }
}

/* Sums and products go through uint64_t, which wraps. FN_POW is not here, as its operands differ
 * in type. */
template <class T> DEVICE T apply_integer(function function, T a, T b)
{
    T negated = (T)(0 - (uint64_t)a);
    switch (function) {
    case FN_ABS:
        return a > 0 ? a : negated;
    case FN_NEG:
        return negated;
    case FN_RELU:
        return a > 0 ? a : 0;
    case FN_IS_NAN:
        return false;
    case FN_NOT:
        return !a;
    case FN_ADD:
        return (T)((uint64_t)a + (uint64_t)b);
    case FN_SUB:
        return (T)((uint64_t)a - (uint64_t)b);
    case FN_MUL:
        return (T)((uint64_t)a * (uint64_t)b);
    case FN_DIV: /* INT64_MIN / -1 overflows */
        return b == 0 ? 0 : b < 1 && b == (T)-1 ? negated : a / b;
    case FN_MIN:
        return a < b ? a : b;
    case FN_MAX:
        return a > b ? a : b;
    case FN_EQUAL:
        return a == b;
    case FN_LESS:
        return a < b;
    case FN_LESS_EQUAL:
        return a <= b;
    case FN_AND:
        return a && b;
    case FN_OR:
        return a || b;
    default:
        return a;
    }
}

template <class T> constexpr bool is_real = (T)0.5 != 0;

template <class T> DEVICE T apply(function function, T a, T b)
{
    if constexpr (is_real<T>)
        return apply_real(function, a, b);
    else
        return apply_integer(function, a, b);
}

/* The few functions that may follow a product, so that no others are compiled into it. */
DEVICE float activate(function activation, float x)
{
    switch (activation) {
    case FN_RELU:
        return apply(FN_RELU, x, x);
    case FN_GELU:
        return apply(FN_GELU, x, x);
    case FN_GELU_TANH:
        return apply(FN_GELU_TANH, x, x);
    case FN_TANH:
        return apply(FN_TANH, x, x);
    default:
        return x;
    }
}

/* Calls `visit` with a zero of the 64-bit type that holds every value of the class. */
template <class Visitor> DEVICE void with_wide_type(dtype_class kind, Visitor visit)
{
    if (kind == CLASS_FLOAT)
        visit(double{});
    else if (kind == CLASS_SIGNED)
        visit(int64_t{});
    else
        visit(uint64_t{});
}
