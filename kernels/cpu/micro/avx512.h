/* avx512.h: what vector.h declares, for the two instruction sets with sixteen lanes. */
#pragma once

#include <immintrin.h>

#include "kernels/cpu/micro/vector.h"

VECTOR_INLINE vec vec_fma(vec a, vec b, vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

VECTOR_INLINE vec vec_max(vec a, vec b)
{
    return _mm512_max_ps(a, b);
}

VECTOR_INLINE vec vec_min(vec a, vec b)
{
    return _mm512_min_ps(a, b);
}

VECTOR_INLINE vec vec_sqrt(vec value)
{
    return _mm512_sqrt_ps(value);
}

VECTOR_INLINE vec vec_load_part(const float *from, int64_t count)
{
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}

VECTOR_INLINE void vec_store_part(float *to, vec value, int64_t count)
{
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), value);
}

VECTOR_INLINE vec vec_zip_low(vec a, vec b)
{
    const vec_mask order = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    return _mm512_permutex2var_ps(a, (__m512i)order, b);
}

VECTOR_INLINE vec vec_zip_high(vec a, vec b)
{
    const vec_mask order = {8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    return _mm512_permutex2var_ps(a, (__m512i)order, b);
}

VECTOR_INLINE vec_mask vec_from_bytes(const uint8_t bytes[LANES])
{
    return (vec_mask)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)bytes));
}

VECTOR_INLINE vec vec_from_f16(vec_halves halves)
{
    return _mm512_cvtph_ps((__m256i)halves);
}

VECTOR_INLINE vec_halves vec_to_f16(vec value)
{
    return (vec_halves)_mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
}
