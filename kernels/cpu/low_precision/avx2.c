/* avx2.c: products of bytes on AVX2, whose one instruction for them saturates. Where the
 * operands may be any bytes, they are widened to 16 bits instead. */
#include "kernels/cpu/low_precision/int8_isa.h"

#ifdef __x86_64__
#define INT8_SYMBOL int8_isa_avx2
#define ISA_NAME "avx2"
#define ISA_NEEDS CPU_AVX2
#define ISA_TARGET __attribute__((target("avx2,fma,f16c")))

#define LANES 8
#define TILE_VECTORS 2
#define DOT_TERMS 2
#define DOT_ROWS 5

/* 12 sums, 2 vectors of b, a broadcast and a product fill the 16 registers. */
#define SHORT_SUMS
#define SCALED_ROWS 6

#include "kernels/cpu/micro/avx2.h"

#include "kernels/cpu/low_precision/variant.h"

VECTOR_INLINE vec_bits vec_load_terms(const int8_t *from)
{
    return (vec_bits)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
}

VECTOR_INLINE vec_bits vec_dot(vec_bits sums, vec_bits a, vec_bits b)
{
    return sums + (vec_bits)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

VECTOR_INLINE vec_shorts vec_pair_sums(vec_bits a, vec_bits b)
{
    return (vec_shorts)_mm256_maddubs_epi16((__m256i)a, (__m256i)b);
}

VECTOR_INLINE vec_bits vec_join_halves(vec_shorts sums)
{
    return (vec_bits)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}
#endif
