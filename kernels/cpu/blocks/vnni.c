/* vnni.c: block matrices on AVX-512, with dot products of four unsigned and four signed bytes. */
#include "kernels/cpu/blocks/block_isa.h"

#ifdef __x86_64__
#define BLOCK_SYMBOL block_isa_vnni
#define ISA_NAME "vnni"
#define ISA_NEEDS (CPU_AVX2 | CPU_AVX512 | CPU_VNNI)
#define ISA_TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx512vnni")))

#define LANES 16

/* A panel is one vector, and it takes 8 sums to keep two units busy. */
#define FLOAT_ROWS 12
#define CODE_ROWS 8

#define WIDENS_SIGNED_CODES

#include "kernels/cpu/micro/avx512.h"

#include "kernels/cpu/blocks/variant.h"

VECTOR_INLINE vec_bits vec_dot(vec_bits sums, vec_bits codes, const int8_t *terms, int word)
{
    return (vec_bits)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)codes,
                                         (__m512i)vec_all_bits(terms + 4 * word));
}

VECTOR_INLINE vec_bits vec_dot_pairs(vec_bits sums, vec_bits codes, const int16_t terms[2])
{
    return (vec_bits)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)codes,
                                         (__m512i)vec_all_bits(terms));
}

VECTOR_INLINE vec vec_evens_first(vec value)
{
    const vec_mask order = {0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15};
    return _mm512_permutex2var_ps(value, (__m512i)order, value);
}

VECTOR_INLINE vec_bits vec_look_up(const int8_t table[16], vec_bits bytes)
{
    __m512i tables = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));
    return (vec_bits)_mm512_shuffle_epi8(tables, (__m512i)bytes);
}

VECTOR_INLINE vec_bits vec_widen_halves(vec_halves halves)
{
    return (vec_bits)_mm512_cvtepu16_epi32((__m256i)halves);
}
#endif
