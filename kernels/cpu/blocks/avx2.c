/* avx2.c: block matrices on AVX2, whose product of bytes saturates unless the codes are short. */
#include "kernels/cpu/blocks/block_isa.h"

#ifdef __x86_64__
#define BLOCK_SYMBOL block_isa_avx2
#define ISA_NAME "avx2"
#define ISA_NEEDS CPU_AVX2
#define ISA_TARGET __attribute__((target("avx2,fma,f16c")))

#define LANES 8

/* 12 sums or 8 fit the 16 registers, beside the weights and what is on its way to the sums. */
#define FLOAT_ROWS 6
#define CODE_ROWS 4

#define SHORT_SUMS
#define WIDENS_SIGNED_CODES

#include "kernels/cpu/micro/avx2.h"

#include "kernels/cpu/blocks/variant.h"

/* On Zen 3 the broadcast of a float is a plain load, while that of an integer takes a vector unit.
 */
VECTOR_INLINE __m256i broadcast_word(const void *from)
{
    __m256i words;
    __asm__("vbroadcastss %1, %0" : "=x"(words) : "m"(*(const char(*)[4])from));
    return words;
}

VECTOR_INLINE vec_sums vec_pair_sums(vec_bits codes, const int8_t terms[4])
{
    return (vec_sums)_mm256_maddubs_epi16((__m256i)codes, broadcast_word(terms));
}

VECTOR_INLINE vec_bits vec_join_halves(vec_sums sums)
{
    return (vec_bits)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}

VECTOR_INLINE vec_bits vec_dot_pairs(vec_bits sums, vec_bits codes, const int16_t terms[2])
{
    sums += (vec_bits)_mm256_madd_epi16((__m256i)codes, broadcast_word(terms));
    KEEP_IN_REGISTER(sums);
    return sums;
}

VECTOR_INLINE vec vec_evens_first(vec value)
{
    return _mm256_permute_ps(value, _MM_SHUFFLE(3, 1, 2, 0));
}

VECTOR_INLINE vec_bits vec_look_up(const int8_t table[16], vec_bits bytes)
{
    __m256i tables = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return (vec_bits)_mm256_shuffle_epi8(tables, (__m256i)bytes);
}

VECTOR_INLINE vec_bits vec_widen_halves(vec_halves halves)
{
    return (vec_bits)_mm256_cvtepu16_epi32((__m128i)halves);
}
#endif
