/* functions.h: exp and its relatives, on vectors.
 *
 * Each keeps its relative error, also on tiny inputs and in its tails, and passes NaN on. The
 * polynomials are minimax fits of the relative error, with the constant term first. */
#pragma once

#include <math.h>

#include "base/macros.h"
#include "kernels/cpu/micro/vector.h"

VECTOR_INLINE void group_polynomial(vec *y, const vec *x, int count, const float *terms,
                                    int term_count)
{
    EACH(count, y[j] = vec_all(terms[term_count - 1]));
    FOR_TILE(term_count - 1, count, y[j] = vec_fma(y[j], x[j], vec_all(terms[term_count - 2 - i])));
}

VECTOR_INLINE vec vec_polynomial(vec x, const float *terms, int term_count)
{
    vec y;
    group_polynomial(&y, &x, 1, terms, term_count);
    return y;
}

#define POLYNOMIAL(x, terms) vec_polynomial(x, terms, (int)COUNT_OF(terms))

/* Adding 2^23 pushes the fraction out, to the even side. Larger floats have none. */
VECTOR_INLINE vec vec_round(vec x)
{
    vec size = vec_abs(x);
    vec rounded = vec_select(size < 0x1p23F, size + 0x1p23F - 0x1p23F, size);
    return (vec)((vec_mask)rounded | ((vec_mask)x & INT32_MIN));
}

/* x becomes 2^(factor * x + shift), where that is a normal number, and 0 where the exponent rounds
 * to -127. With factor * x = n + r, it is 2^r * 2^(n + shift). */
VECTOR_INLINE void group_exp2(vec *x, int count, float factor, vec shift)
{
    static const float terms[] = {
        1, 0.693147004F, 0.240222424F, 0.0555073358F, 0.00967151579F, 0.00132647355F}; /* to 1e-7 */

    /* Adding 1.5 * 2^23 rounds to an integer, and leaves the power's exponent in the low bits. */
    vec rounder = shift + (0x1.8p23F + 127);
    vec rounded[GROUP], r[GROUP];
    EACH(count, rounded[j] = vec_fma(x[j], vec_all(factor), rounder));
    EACH(count, r[j] = vec_fma(x[j], vec_all(factor), rounder - rounded[j]));

    group_polynomial(x, r, count, terms, (int)COUNT_OF(terms));
    EACH(count, x[j] *= (vec)((vec_bits)rounded[j] << 23));
}

/* exp, for x <= 0 in a sum that also holds exp(0). Results far too small to be normal are 0. */
VECTOR_INLINE void group_exp_weight(vec *x, int count)
{
    EACH(count, x[j] = vec_max(vec_all(-88), x[j]));
    group_exp2(x, count, (float)M_LOG2E, vec_all(0));
}

/* The last product overflows or underflows as the true value does. */
VECTOR_INLINE vec vec_exp(vec x)
{
    vec_mask is_negative = x < 0;
    vec shifted = vec_clamp(x, -105, 89);
    group_exp2(&shifted, 1, (float)M_LOG2E, vec_select(is_negative, vec_all(64), vec_all(-64)));
    return shifted * vec_select(is_negative, vec_all(0x1p-64F), vec_all(0x1p64F));
}

/* From exp(-|x|), which is scaled as in vec_exp(). */
VECTOR_INLINE void group_sigmoid(vec *x, int count)
{
    vec small[GROUP];
    EACH(count, small[j] = vec_max(vec_all(-105), -vec_abs(x[j])));
    group_exp2(small, count, (float)M_LOG2E, vec_all(64));
    EACH(count, small[j] *= 0x1p-64F);
    EACH(count, x[j] = vec_select(x[j] < 0, small[j], vec_all(1)) / (1 + small[j]));
}

VECTOR_INLINE vec vec_sigmoid(vec x)
{
    group_sigmoid(&x, 1);
    return x;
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

/* Up to here, a multiple of pi / 2 has so few bits that its products with the parts below are
 * exact. */
#define LARGEST_REDUCED_ANGLE 1024

__attribute__((noinline, cold)) VECTOR_FUNCTION void
mend_large_angles(float y[LANES], const float x[LANES], bool is_cosine)
{
    for (int i = 0; i < LANES; i++)
        if (fabsf(x[i]) > LARGEST_REDUCED_ANGLE)
            y[i] = is_cosine ? cosf(x[i]) : sinf(x[i]);
}

/* With |x| = n pi + r, or for a cosine (n - 1/2) pi + r, the size is that of sin(r). */
VECTOR_INLINE vec vec_sine(vec x, bool is_cosine)
{
    static const float half_pi[] = {0x1.922p+0F, -0x1.2afp-18F, 0x1.0b48p-34F, -0x1.ee59dap-50F};
    static const float terms[] = {1, -0.166666597F, 0.00833306462F, -0.000198095047F,
                                  2.60555134e-06F}; /* sin(r) / r in r^2, to 1e-8 */

    /* Adding 1.5 * 2^23 rounds to an integer, and leaves its parity in the lowest bit. */
    vec r = vec_abs(x);
    vec rounded = vec_fma(r, vec_all((float)M_1_PI), vec_all(is_cosine ? 0.5F : 0)) + 0x1.8p23F;
    vec quarters = vec_fma(rounded - 0x1.8p23F, vec_all(-2), vec_all(is_cosine));
    EACH((int)COUNT_OF(half_pi), r = vec_fma(quarters, vec_all(half_pi[j]), r));

    vec_bits sign = (vec_bits)rounded << 31;
    if (!is_cosine)
        sign ^= (vec_bits)x & 1U << 31;
    vec y = (vec)((vec_bits)vec_clamp(r * POLYNOMIAL(r * r, terms), -1, 1) ^ sign);
    if (vec_largest(vec_max(vec_abs(x), vec_all(0))) <= LARGEST_REDUCED_ANGLE)
        return y;

    float angles[LANES], results[LANES];
    vec_store(angles, x, LANES);
    vec_store(results, y, LANES);
    mend_large_angles(results, angles, is_cosine);
    return vec_load(results, LANES);
}

/* Past this, even x times the normal distribution's tail rounds to 0. */
#define NORMAL_TAIL_END 15

/* x, from 0 to NORMAL_TAIL_END, becomes P(Z > x) for a standard normal Z. */
VECTOR_INLINE void group_normal_tail(vec *x, int count)
{
    /* P(Z > x) / exp(-x^2 / 2) / t in t, to 7e-7, and times 2^-64 to undo the shift below. */
    static const float terms[] = {0.105601348F * 0x1p-64F,   0.107816935F * 0x1p-64F,
                                  0.0830493718F * 0x1p-64F,  0.142223656F * 0x1p-64F,
                                  -0.0659834072F * 0x1p-64F, 0.19500044F * 0x1p-64F,
                                  -0.0677085817F * 0x1p-64F};

    vec t[GROUP], ratio[GROUP];
    EACH(count, t[j] = 1 / vec_fma(x[j], vec_all(0.265F), vec_all(1)));
    EACH(count, x[j] *= x[j]);
    group_exp2(x, count, (float)(-M_LOG2E / 2), vec_all(64));

    group_polynomial(ratio, t, count, terms, (int)COUNT_OF(terms));
    EACH(count, x[j] = x[j] * t[j] * ratio[j]);
}

/* x * P(Z < x), as |x| * ((x > 0) - P(Z > |x|)), which does not cancel. */
VECTOR_INLINE void group_gelu(vec *x, int count)
{
    vec tail[GROUP];
    EACH(count, tail[j] = vec_min(vec_all(NORMAL_TAIL_END), vec_abs(x[j])));
    group_normal_tail(tail, count);
    EACH(count, x[j] = vec_abs(x[j]) * (vec_select(x[j] > 0, vec_all(1), vec_all(0)) - tail[j]));
}

VECTOR_INLINE vec vec_gelu(vec x)
{
    group_gelu(&x, 1);
    return x;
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
    vec tail = vec_min(vec_all(6), vec_abs(x) * (float)M_SQRT2);
    group_normal_tail(&tail, 1);
    vec far = 1 - 2 * tail;
    return vec_select(vec_abs(x) < 1, x * POLYNOMIAL(x * x, terms), vec_select(x < 0, -far, far));
}
