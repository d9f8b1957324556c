/* avx512.c: products of bytes on AVX-512, whose one instruction for them saturates. Where the
 * operands may be any bytes, they are widened to 16 bits instead. */
#include "kernels/cpu/low_precision/int8_isa.h"

#ifdef __x86_64__
#define INT8_SYMBOL int8_isa_avx512
#define ISA_NAME "avx512"
#define ISA_NEEDS (CPU_AVX2 | CPU_AVX512)
#define ISA_TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma,f16c")))

#define LANES 16
#define TILE_VECTORS 3
#define DOT_TERMS 2
#define DOT_ROWS 8

#define SHORT_SUMS
#define SCALED_ROWS 8

#include "kernels/cpu/micro/avx512.h"

#include "kernels/cpu/low_precision/variant.h"

VECTOR_INLINE vec_bits vec_load_terms(const int8_t *from)
{
    return (vec_bits)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const void *)from));
}

VECTOR_INLINE vec_bits vec_dot(vec_bits sums, vec_bits a, vec_bits b)
{
    return sums + (vec_bits)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

VECTOR_INLINE vec_shorts vec_pair_sums(vec_bits a, vec_bits b)
{
    return (vec_shorts)_mm512_maddubs_epi16((__m512i)a, (__m512i)b);
}

VECTOR_INLINE vec_bits vec_join_halves(vec_shorts sums)
{
    return (vec_bits)_mm512_madd_epi16((__m512i)sums, _mm512_set1_epi16(1));
}
#endif
