/* neon.c: block matrices on NEON, with products of bytes in 16 bits. */
#include "kernels/cpu/blocks/block_isa.h"

#ifdef __aarch64__
#define BLOCK_SYMBOL block_isa_neon
#define ISA_NAME "neon"
#define ISA_NEEDS CPU_NEON
#define ISA_TARGET

#define SHORT_SUMS

#include "kernels/cpu/blocks/neon.h"

VECTOR_INLINE vec_sums vec_pair_sums(vec_bits codes, const int8_t terms[4])
{
    int8x16_t a = (int8x16_t)codes;
    int8x16_t b = (int8x16_t)vec_all_bits(terms);
    return (vec_sums)vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
}

VECTOR_INLINE vec_bits vec_join_halves(vec_sums sums)
{
    return (vec_bits)vpaddlq_s16((int16x8_t)sums);
}
#endif
