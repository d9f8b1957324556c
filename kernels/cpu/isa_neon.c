/* isa_neon.c: vectors of four floats, on AArch64. */
#include "kernels/cpu/isa.h"

#ifdef __aarch64__
#include <arm_neon.h>

#define ISA_SYMBOL isa_neon
#define ISA_NAME "neon"
#define ISA_NEEDS CPU_NEON
#define ISA_TARGET

/* 24 sums, 4 vectors of b and the broadcasts in the 32 registers. A panel is a cache line wide. */
#define LANES 4
#define TILE_ROWS 6
#define TILE_VECTORS 4

#define LACKS_MASKS

#define DOT_TERMS 2
#define DOT_ROWS 5

#include "kernels/cpu/micro/variant.h"

VECTOR_INLINE vec vec_fma(vec a, vec b, vec c)
{
    return vfmaq_f32(c, a, b);
}

/* The instructions for these two do not treat NaN as the micro-kernels expect. */
VECTOR_INLINE vec vec_max(vec a, vec b)
{
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

VECTOR_INLINE vec vec_min(vec a, vec b)
{
    return vbslq_f32(vcltq_f32(a, b), a, b);
}

VECTOR_INLINE vec vec_sqrt(vec value)
{
    return vsqrtq_f32(value);
}

VECTOR_INLINE vec vec_zip_low(vec a, vec b)
{
    return vzip1q_f32(a, b);
}

VECTOR_INLINE vec vec_zip_high(vec a, vec b)
{
    return vzip2q_f32(a, b);
}

VECTOR_INLINE vec_mask vec_from_bytes(const uint8_t bytes[LANES])
{
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return (vec_mask)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(word))));
}

VECTOR_INLINE vec vec_from_f16(vec_halves halves)
{
    return vcvt_f32_f16((float16x4_t)halves);
}

VECTOR_INLINE vec_halves vec_to_f16(vec value)
{
    return (vec_halves)vcvt_f16_f32(value);
}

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
