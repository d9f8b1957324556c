/* avx2.h: what vector.h declares, for eight lanes with FMA and F16C. */
#pragma once

#include <immintrin.h>

#include "kernels/cpu/micro/vector.h"

VECTOR_INLINE vec vec_fma(vec a, vec b, vec c)
{
    return _mm256_fmadd_ps(a, b, c);
}

VECTOR_INLINE vec vec_max(vec a, vec b)
{
    return _mm256_max_ps(a, b);
}

VECTOR_INLINE vec vec_min(vec a, vec b)
{
    return _mm256_min_ps(a, b);
}

VECTOR_INLINE vec vec_sqrt(vec value)
{
    return _mm256_sqrt_ps(value);
}

VECTOR_INLINE vec vec_load_part(const float *from, int64_t count)
{
    return _mm256_maskload_ps(from, (__m256i)vec_first_lanes(count));
}

VECTOR_INLINE void vec_store_part(float *to, vec value, int64_t count)
{
    _mm256_maskstore_ps(to, (__m256i)vec_first_lanes(count), value);
}

VECTOR_INLINE vec vec_zip_low(vec a, vec b)
{
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}

VECTOR_INLINE vec vec_zip_high(vec a, vec b)
{
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}

VECTOR_INLINE vec_mask vec_from_bytes(const uint8_t bytes[LANES])
{
    return (vec_mask)_mm256_cvtepu8_epi32(_mm_loadu_si64(bytes));
}

VECTOR_INLINE vec vec_from_f16(vec_halves halves)
{
    return _mm256_cvtph_ps((__m128i)halves);
}

VECTOR_INLINE vec_halves vec_to_f16(vec value)
{
    return (vec_halves)_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
}
