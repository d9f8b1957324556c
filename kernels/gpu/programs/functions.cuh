/* functions.cuh: the functions of ops.h on values. A unary one ignores `b`. */
#pragma once

#include "kernels/gpu/programs/elements.cuh"

template <class T> DEVICE T sigmoid(T x)
{
    return 1 / (1 + exp(-x));
}

template <class T> DEVICE T gelu_tanh_exponent(T x)
{
    return (T)(M_SQRT2 * M_2_SQRTPI) * (x + (T)0.044715 * x * x * x);
}

template <class T> DEVICE T floored_remainder(T a, T b)
{
    T remainder = fmod(a, b);
    if (remainder == 0)
        return copysign((T)0, b);
    return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

template <class T> DEVICE T apply_real(function function, T a, T b)
{
    switch (function) {
    case FN_ABS:
        return fabs(a);
    case FN_NEG:
        return -a;
    case FN_SIGN:
        return isnan(a) ? a : (T)((a > 0) - (a < 0));
    case FN_RELU:
        return a < 0 ? 0 : a;
    case FN_FLOOR:
        return floor(a);
    case FN_ROUND:
        return rint(a);
    case FN_SQRT:
        return sqrt(a);
    case FN_EXP:
        return exp(a);
    case FN_EXPM1:
        return expm1(a);
    case FN_LOG:
        return log(a);
    case FN_LOG1P:
        return log1p(a);
    case FN_SIN:
        return sin(a);
    case FN_COS:
        return cos(a);
    case FN_TAN:
        return tan(a);
    case FN_ASIN:
        return asin(a);
    case FN_ACOS:
        return acos(a);
    case FN_ATAN:
        return atan(a);
    case FN_SINH:
        return sinh(a);
    case FN_COSH:
        return cosh(a);
    case FN_ASINH:
        return asinh(a);
    case FN_ACOSH:
        return acosh(a);
    case FN_ATANH:
        return atanh(a);
    case FN_ERF:
        return erf(a);
    case FN_TANH:
        return tanh(a);
    case FN_SIGMOID:
        return sigmoid(a);
    case FN_SOFTPLUS:
        return (a > 0 ? a : 0) + log1p(exp(-fabs(a)));
    case FN_HARD_SWISH:
        return a * (fmin(fmax(a + 3, (T)0), (T)6) / 6);
    case FN_GELU: /* in forms that do not cancel below 0 */
        return a / 2 * erfc(-a * (T)M_SQRT1_2);
    case FN_GELU_TANH:
        return a * sigmoid(gelu_tanh_exponent(a));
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
    case FN_MOD:
        return floored_remainder(a, b);
    case FN_FMOD:
        return fmod(a, b);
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

template <class T> constexpr bool is_signed = (T)-1 < 1;

template <class T> DEVICE bool is_negative(T a)
{
    return is_signed<T> && (int64_t)a < 0;
}

/* With a's sign, or if it is floored with b's. INT64_MIN % -1 overflows. */
template <class T> DEVICE T integer_remainder(T a, T b, bool is_floored)
{
    T remainder = b == 0 || (is_signed<T> && b == (T)-1) ? 0 : a % b;
    bool is_opposite = remainder != 0 && is_negative(remainder) != is_negative(b);
    return is_floored && is_opposite ? remainder + b : remainder;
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
    case FN_SIGN:
        return is_negative(a) ? (T)-1 : a != 0;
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
        return b == 0 ? 0 : is_signed<T> && b == (T)-1 ? negated : a / b;
    case FN_MOD:
    case FN_FMOD:
        return integer_remainder(a, b, function == FN_MOD);
    case FN_BIT_AND:
        return a & b;
    case FN_BIT_OR:
        return a | b;
    case FN_BIT_XOR:
        return a ^ b;
    case FN_SHIFT_LEFT:
        return (uint64_t)b < 64 ? (T)((uint64_t)a << b) : 0;
    case FN_SHIFT_RIGHT:
        return (uint64_t)b < 64 ? a >> b : is_negative(a) ? (T)-1 : 0;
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
