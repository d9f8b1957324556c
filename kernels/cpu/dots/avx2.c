/* avx2.c: products of bytes that are widened to 16 bits. */
#include "kernels/cpu/dots/dots.h"

#ifdef __x86_64__
#define DOTS_SYMBOL dots_avx2
#define ISA_NAME "avx2"
#define ISA_NEEDS CPU_AVX2
#define ISA_TARGET __attribute__((target("avx2,fma,f16c")))

#define LANES 8
#define TILE_VECTORS 2
/* Bytes are widened to 16 bits, since the instruction that multiplies them as they are saturates.
 * Products need registers of their own. */
#define DOT_TERMS 2
#define DOT_ROWS 5

#include "kernels/cpu/micro/avx2.h"

#include "kernels/cpu/dots/variant.h"

VECTOR_INLINE vec_bits vec_load_terms(const int8_t *from)
{
    return (vec_bits)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
}

VECTOR_INLINE vec_bits vec_dot(vec_bits sums, vec_bits a, vec_bits b)
{
    return sums + (vec_bits)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}
#endif
