/* dotprod.c: block matrices on NEON, with dot products of four signed bytes. */
#include "kernels/cpu/blocks/block_isa.h"

#ifdef __aarch64__
#define BLOCK_SYMBOL block_isa_dotprod
#define ISA_NAME "dotprod"
#define ISA_NEEDS (CPU_NEON | CPU_DOTPROD)
#define ISA_TARGET __attribute__((target("arch=armv8.2-a+dotprod")))

#include "kernels/cpu/blocks/neon.h"

/* One load gives the terms for four words. */
VECTOR_INLINE vec_bits vec_dot(const vec_bits *codes, const int8_t *terms, int words, int code_bits)
{
    (void)code_bits;
    int32x4_t sums = {0};
    EACH(words / 4, {
        int8x16_t sixteen = vld1q_s8(terms + 16 * j);
        sums = vdotq_laneq_s32(sums, (int8x16_t)codes[4 * j], sixteen, 0);
        sums = vdotq_laneq_s32(sums, (int8x16_t)codes[4 * j + 1], sixteen, 1);
        sums = vdotq_laneq_s32(sums, (int8x16_t)codes[4 * j + 2], sixteen, 2);
        sums = vdotq_laneq_s32(sums, (int8x16_t)codes[4 * j + 3], sixteen, 3);
    });
    return (vec_bits)sums;
}
#endif
