/* functions.h: exp and its relatives, on vectors.
 *
 * Each keeps its relative error, also on tiny inputs and in its tails, and passes NaN on. The
 * polynomials are minimax fits of the relative error, with the constant term first. */
#pragma once

#include <math.h>

#include "base/macros.h"
#include "kernels/cpu/micro/vector.h"

VECTOR_INLINE vec vec_polynomial(vec x, const float *terms, int count)
{
    vec sum = vec_all(terms[count - 1]);
    UNROLLED
    for (int i = count - 2; i >= 0; i--)
        sum = vec_fma(sum, x, vec_all(terms[i]));
    return sum;
}

#define POLYNOMIAL(x, terms) vec_polynomial(x, terms, (int)COUNT_OF(terms))

/* Adding 2^23 pushes the fraction out, to the even side. Larger floats have none. */
VECTOR_INLINE vec vec_round(vec x)
{
    vec size = vec_abs(x);
    vec rounded = vec_select(size < 0x1p23F, size + 0x1p23F - 0x1p23F, size);
    return (vec)((vec_mask)rounded | ((vec_mask)x & INT32_MIN));
}

/* exp(x) * 2^shift, where that is a normal number. With x = n ln 2 + r, it is exp(r) * 2^(n+shift).
 */
VECTOR_INLINE vec vec_exp_shifted(vec x, vec shift)
{
    static const float terms[] = {
        1, 0.999999702F, 0.499991477F, 0.166676372F, 0.0418981202F, 0.0082902927F}; /* to 1e-7 */

    /* Adding 1.5 * 2^23 rounds to an integer, and leaves the power's exponent in the low bits. */
    vec rounder = shift + (0x1.8p23F + 127);
    vec rounded = vec_fma(x, vec_all((float)M_LOG2E), rounder);
    vec n = rounded - rounder;

    /* ln 2 comes in two parts, of which the first multiplies exactly. */
    vec r = vec_fma(n, vec_all(-0x1.62e4p-1F), x);
    r = vec_fma(n, vec_all(-0x1.7f7d1cp-20F), r);
    return POLYNOMIAL(r, terms) * (vec)((vec_bits)rounded << 23);
}

/* For x <= 0, in a sum that also holds exp(0). Results too small to be normal are 0. */
VECTOR_INLINE vec vec_exp_weight(vec x)
{
    return vec_select(x < -87, vec_all(0), vec_exp_shifted(x, vec_all(0)));
}

/* The last product overflows or underflows as the true value does. */
VECTOR_INLINE vec vec_exp(vec x)
{
    vec_mask is_negative = x < 0;
    vec clamped = vec_clamp(x, -105, 89);
    vec shifted = vec_exp_shifted(clamped, vec_select(is_negative, vec_all(64), vec_all(-64)));
    return shifted * vec_select(is_negative, vec_all(0x1p-64F), vec_all(0x1p64F));
}

VECTOR_INLINE vec vec_sigmoid(vec x)
{
    vec small = vec_exp(-vec_abs(x));
    return vec_select(x < 0, small, vec_all(1)) / (1 + small);
}

VECTOR_INLINE vec vec_tanh(vec x)
{
    /* tanh(x) / x as a ratio in x^2, to 3e-8. From 9 on, tanh rounds to 1. */
    static const float above[] = {1, 0.133839712F, 0.0034989845F, 2.06610694e-05F, 1.3419549e-08F};
    static const float below[] = {1, 0.467172921F, 0.0258901622F, 0.000329101953F, 7.80461903e-07F};

    x = vec_clamp(x, -9.5F, 9.5F);
    vec ratio = x * POLYNOMIAL(x * x, above) / POLYNOMIAL(x * x, below);
    return vec_clamp(ratio, -1, 1);
}

/* Past this, even x times the normal distribution's tail rounds to 0. */
#define NORMAL_TAIL_END 15

/* factor * P(Z > x) for a standard normal Z, and x from 0 to NORMAL_TAIL_END. */
VECTOR_INLINE vec vec_normal_tail(vec x, vec factor)
{
    /* P(Z > x) / exp(-x^2 / 2) / t in t, to 7e-7. */
    static const float terms[] = {0.105601348F,   0.107816935F, 0.0830493718F, 0.142223656F,
                                  -0.0659834072F, 0.19500044F,  -0.0677085817F};

    vec t = 1 / vec_fma(x, vec_all(0.265F), vec_all(1));
    vec density = vec_exp_shifted(-0.5F * x * x, vec_all(64));
    return factor * t * POLYNOMIAL(t, terms) * density * 0x1p-64F;
}

/* x * P(Z < x), as max(x, 0) - |x| * P(Z > |x|), which does not cancel. */
VECTOR_INLINE vec vec_gelu(vec x)
{
    vec size = vec_min(vec_all(NORMAL_TAIL_END), vec_abs(x));
    return vec_fma(x, vec_select(x > 0, vec_all(1), vec_all(0)), -vec_normal_tail(size, size));
}

VECTOR_INLINE vec vec_gelu_tanh(vec x)
{
    /* 2 sqrt(2 / pi) * (1 + 0.044715 x^2) */
    static const float terms[] = {1.59576912F, 0.0713548163F};
    return x * vec_sigmoid(x * POLYNOMIAL(x * x, terms));
}

VECTOR_INLINE vec vec_erf(vec x)
{
    /* erf(x) / x in x^2, to 4e-8 for |x| < 1. */
    static const float terms[] = {1.12837911F,    -0.37612325F,   0.112801798F,
                                  -0.0267113037F, 0.00491754105F, -0.000563137583F};

    /* From 6 on, the tail is lost beside 1. */
    vec size = vec_min(vec_all(6), vec_abs(x) * (float)M_SQRT2);
    vec far = 1 - vec_normal_tail(size, vec_all(2));
    return vec_select(vec_abs(x) < 1, x * POLYNOMIAL(x * x, terms), vec_select(x < 0, -far, far));
}
