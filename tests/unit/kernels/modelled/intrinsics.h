/* intrinsics.h: the AVX-512 intrinsics that the kernels use, a lane at a time.
 *
 * A file that includes this first compiles for the plain x86-64. An intrinsic that is missing here
 * then fails to compile. */
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "base/macros.h"

#define target(features) unused
#define KEEP_IN_REGISTER(sums) (void)(sums)
#define LACKS_REGISTERS

union lanes {
    __m512 floats;
    __m512i integers;
    __m512bh pairs;
    __m256i half;
    __m128i quarter;
    float f32[16];
    uint32_t u32[16];
    int16_t i16[32];
    uint16_t u16[32];
    int8_t i8[64];
    uint8_t u8[64];
};

/* The vector `result` whose elements `field` are the expression of i, and of the lanes a, b and c.
 */
#define MODEL(result, field, expression, ...)                \
    __extension__({                                          \
        const union lanes in[3] = {__VA_ARGS__};             \
        const union lanes *a = in, *b = in + 1, *c = in + 2; \
        (void)a, (void)b, (void)c;                           \
        union lanes out;                                     \
        for (int i = 0; i < (int)COUNT_OF(out.field); i++)   \
            out.field[i] = (expression);                     \
        out.result;                                          \
    })

static inline __m512 model_fmadd(__m512 x, __m512 y, __m512 z)
{
    return MODEL(floats, f32, fmaf(a->f32[i], b->f32[i], c->f32[i]), {x}, {y}, {z});
}

static inline __m512 model_max(__m512 x, __m512 y)
{
    return MODEL(floats, f32, a->f32[i] > b->f32[i] ? a->f32[i] : b->f32[i], {x}, {y});
}

static inline __m512 model_min(__m512 x, __m512 y)
{
    return MODEL(floats, f32, a->f32[i] < b->f32[i] ? a->f32[i] : b->f32[i], {x}, {y});
}

static inline __m512 model_sqrt(__m512 x)
{
    return MODEL(floats, f32, sqrtf(a->f32[i]), {x});
}

static inline __m512 model_permute(__m512 x, __m512i order, __m512 y)
{
    return MODEL(floats, u32, (b->u32[i] & 16 ? c : a)->u32[b->u32[i] & 15], {x},
                 {.integers = order}, {y});
}

static inline __m512 model_masked_load(__mmask16 mask, const float *from)
{
    union lanes out = {0};
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1)
            memcpy(&out.u32[i], from + i, sizeof *from);
    return out.floats;
}

static inline void model_masked_store(float *to, __mmask16 mask, __m512 x)
{
    union lanes in = {x};
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1)
            memcpy(to + i, &in.u32[i], sizeof *to);
}

static inline __m512i model_load(const void *from)
{
    return MODEL(integers, u8, ((const uint8_t *)from)[i], {{0}});
}

static inline __m256i model_load_half(const void *from)
{
    __m256i half;
    memcpy(&half, from, sizeof half);
    return half;
}

static inline __m512i model_all_16(int16_t number)
{
    return MODEL(integers, i16, number, {{0}});
}

static inline __m512i model_unsigned_8_to_32(__m128i x)
{
    return MODEL(integers, u32, a->u8[i], {.quarter = x});
}

static inline __m512i model_unsigned_16_to_32(__m256i x)
{
    return MODEL(integers, u32, a->u16[i], {.half = x});
}

static inline __m512i model_all_quarters(__m128i x)
{
    return MODEL(integers, u32, a->u32[i % 4], {.quarter = x});
}

static inline __m512i model_shuffle_bytes(__m512i x, __m512i order)
{
    return MODEL(integers, u8, b->u8[i] & 128 ? 0 : a->u8[i / 16 * 16 + (b->u8[i] & 15)],
                 {.integers = x}, {.integers = order});
}

static inline __m512i model_signed_8_to_16(__m256i x)
{
    return MODEL(integers, i16, (int16_t)a->i8[i], {.half = x});
}

static inline __m512 model_from_f16(__m256i x)
{
    return MODEL(floats, f32, f16_to_float(a->u16[i]), {.half = x});
}

static inline __m256i model_to_f16(__m512 x)
{
    return MODEL(half, u16, f16_from_double(a->f32[i % 16]), {x});
}

static inline __m512i model_madd(__m512i x, __m512i y)
{
    return MODEL(integers, u32,
                 (uint32_t)(a->i16[2 * i] * b->i16[2 * i]) +
                     (uint32_t)(a->i16[2 * i + 1] * b->i16[2 * i + 1]),
                 {.integers = x}, {.integers = y});
}

static inline int sum_of_bytes(const union lanes *a, const union lanes *b, int first, int count)
{
    int sum = 0;
    for (int i = first; i < first + count; i++)
        sum += a->u8[i] * b->i8[i];
    return sum;
}

static inline int16_t saturated(int sum)
{
    return (int16_t)MIN(MAX(sum, INT16_MIN), INT16_MAX);
}

static inline __m512i model_maddubs(__m512i x, __m512i y)
{
    return MODEL(integers, i16, saturated(sum_of_bytes(a, b, 2 * i, 2)), {.integers = x},
                 {.integers = y});
}

static inline __m512i model_dpbusd(__m512i sums, __m512i x, __m512i y)
{
    return MODEL(integers, u32, c->u32[i] + (uint32_t)sum_of_bytes(a, b, 4 * i, 4), {.integers = x},
                 {.integers = y}, {.integers = sums});
}

static inline __m512i model_dpwssd(__m512i sums, __m512i x, __m512i y)
{
    return MODEL(integers, u32, a->u32[i] + b->u32[i], {.integers = sums},
                 {.integers = model_madd(x, y)});
}

static inline float flushed(float number)
{
    return fpclassify(number) == FP_SUBNORMAL ? copysignf(0, number) : number;
}

static inline float add_bf16_product(float sum, const union lanes *a, const union lanes *b, int i)
{
    return flushed(
        fmaf(flushed(bf16_to_float(a->u16[i])), flushed(bf16_to_float(b->u16[i])), flushed(sum)));
}

/* The odd product comes first. */
static inline __m512 model_dpbf16(__m512 sums, __m512bh x, __m512bh y)
{
    return MODEL(floats, f32,
                 add_bf16_product(add_bf16_product(c->f32[i], a, b, 2 * i + 1), a, b, 2 * i),
                 {.pairs = x}, {.pairs = y}, {sums});
}

static inline __m512bh model_to_bf16(__m512 high, __m512 low)
{
    return MODEL(pairs, u16, bf16_from_double(flushed((i < 16 ? a : b)->f32[i % 16])), {low},
                 {high});
}

static inline __m512i model_permute_16(__m512i x, __m512i order, __m512i y)
{
    return MODEL(integers, u16, (b->u16[i] & 32 ? c : a)->u16[b->u16[i] & 31], {.integers = x},
                 {.integers = order}, {.integers = y});
}

static inline __m512i model_masked_load_16(__mmask32 mask, const uint16_t *from)
{
    return MODEL(integers, u16, mask >> i & 1 ? from[i] : 0, {{0}});
}

static inline void model_masked_store_16(uint16_t *to, __mmask32 mask, __m512i x)
{
    union lanes in = {.integers = x};
    for (int i = 0; i < 32; i++)
        if (mask >> i & 1)
            to[i] = in.u16[i];
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define _mm256_loadu_si256 model_load_half
#define _mm512_broadcast_i32x4 model_all_quarters
#define _mm512_cvtepi8_epi16 model_signed_8_to_16
#define _mm512_cvtepu16_epi32 model_unsigned_16_to_32
#define _mm512_cvtepu8_epi32 model_unsigned_8_to_32
#define _mm512_cvtne2ps_pbh model_to_bf16
#define _mm512_cvtph_ps model_from_f16
#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(x, to_nearest) model_to_f16(x)
#define _mm512_dpbf16_ps model_dpbf16
#define _mm512_dpbusd_epi32 model_dpbusd
#define _mm512_dpwssd_epi32 model_dpwssd
#define _mm512_fmadd_ps model_fmadd
#define _mm512_loadu_si512 model_load
#define _mm512_madd_epi16 model_madd
#define _mm512_maddubs_epi16 model_maddubs
#define _mm512_mask_storeu_epi16 model_masked_store_16
#define _mm512_mask_storeu_ps model_masked_store
#define _mm512_maskz_loadu_epi16 model_masked_load_16
#define _mm512_maskz_loadu_ps model_masked_load
#define _mm512_max_ps model_max
#define _mm512_min_ps model_min
#define _mm512_permutex2var_epi16 model_permute_16
#define _mm512_permutex2var_ps model_permute
#define _mm512_set1_epi16 model_all_16
#define _mm512_shuffle_epi8 model_shuffle_bytes
#define _mm512_sqrt_ps model_sqrt
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#endif
