/* dotprod.c: NEON with dot products of four signed bytes. */
#include "kernels/cpu/low_precision/int8_isa.h"

#ifdef __aarch64__
#define INT8_SYMBOL int8_isa_dotprod
#define ISA_NAME "dotprod"
#define ISA_NEEDS (CPU_NEON | CPU_DOTPROD)
#define ISA_TARGET __attribute__((target("arch=armv8.2-a+dotprod")))

/* 24 sums, 4 vectors of b and the broadcasts in the 32 registers. */
#define LANES 4
#define TILE_VECTORS 4
#define DOT_ROWS 6
#define DOT_TERMS 4
#define DOT_BIAS 128

#include "kernels/cpu/micro/neon.h"

#include "kernels/cpu/low_precision/variant.h"

VECTOR_INLINE vec_bits vec_load_terms(const int8_t *from)
{
    return (vec_bits)vld1q_s8(from);
}

VECTOR_INLINE vec_bits vec_dot(vec_bits sums, vec_bits a, vec_bits b)
{
    return (vec_bits)vdotq_s32((int32x4_t)sums, (int8x16_t)a, (int8x16_t)b);
}
#endif
