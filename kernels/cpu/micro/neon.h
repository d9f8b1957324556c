/* neon.h: what vector.h declares, for four lanes on AArch64. */
#pragma once

#include <arm_neon.h>

#define LACKS_MASKS

#include "kernels/cpu/micro/vector.h"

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
