/* isa_avx2.c: vectors of eight floats, with FMA and F16C. */
#include "kernels/cpu/isa.h"

#ifdef __x86_64__
#include <immintrin.h>

#define ISA_SYMBOL isa_avx2
#define ISA_NAME "avx2"
#define ISA_NEEDS CPU_AVX2
#define ISA_TARGET __attribute__((target("avx2,fma,f16c")))

/* 12 sums, 2 vectors of b and 2 broadcasts fill the 16 registers. */
#define LANES 8
#define TILE_ROWS 6
#define TILE_VECTORS 2

/* Bytes are widened to 16 bits, since the instruction that multiplies them as they are saturates.
 * Products need registers of their own. */
#define DOT_TERMS 2
#define DOT_ROWS 5

#include "kernels/cpu/micro/variant.h"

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

VECTOR_INLINE vec_bits vec_load_terms(const int8_t *from)
{
    return (vec_bits)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
}

VECTOR_INLINE vec_bits vec_dot(vec_bits sums, vec_bits a, vec_bits b)
{
    return sums + (vec_bits)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}
#endif
