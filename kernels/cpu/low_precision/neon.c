/* neon.c: products of bytes that are widened to 16 bits. */
#include "kernels/cpu/low_precision/int8_isa.h"

#ifdef __aarch64__
#define INT8_SYMBOL int8_isa_neon
#define ISA_NAME "neon"
#define ISA_NEEDS CPU_NEON
#define ISA_TARGET

#define LANES 4
#define TILE_VECTORS 4
#define DOT_TERMS 2
#define DOT_ROWS 5

#include "kernels/cpu/micro/neon.h"

#include "kernels/cpu/low_precision/variant.h"

VECTOR_INLINE vec_bits vec_load_terms(const int8_t *from)
{
    return (vec_bits)vmovl_s8(vld1_s8(from));
}

/* A product of an unsigned and a signed byte fits 16 bits. */
VECTOR_INLINE vec_bits vec_dot(vec_bits sums, vec_bits a, vec_bits b)
{
    return (vec_bits)vpadalq_s16((int32x4_t)sums, vmulq_s16((int16x8_t)a, (int16x8_t)b));
}
#endif
