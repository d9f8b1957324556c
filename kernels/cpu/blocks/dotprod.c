/* dotprod.c: block matrices on NEON, with dot products of four signed bytes. */
#include "kernels/cpu/blocks/block_isa.h"

#ifdef __aarch64__
#define BLOCK_SYMBOL block_isa_dotprod
#define ISA_NAME "dotprod"
#define ISA_NEEDS (CPU_NEON | CPU_DOTPROD)
#define ISA_TARGET __attribute__((target("arch=armv8.2-a+dotprod")))

#include "kernels/cpu/blocks/neon.h"

/* One load gives the terms for four words, and the instruction takes the word as a literal. */
VECTOR_INLINE vec_bits vec_dot(vec_bits sums, vec_bits codes, const int8_t *terms, int word)
{
    int8x16_t sixteen = vld1q_s8(terms + word / 4 * 16);
#define DOT_WITH(lane) (vec_bits) vdotq_laneq_s32((int32x4_t)sums, (int8x16_t)codes, sixteen, lane)
    switch (word % 4) {
    case 0:
        return DOT_WITH(0);
    case 1:
        return DOT_WITH(1);
    case 2:
        return DOT_WITH(2);
    default:
        return DOT_WITH(3);
    }
}
#endif
