/* portable.h: what vector.h declares, for four lanes on any target. */
#pragma once

#include <math.h>

#define LACKS_MASKS

#include "kernels/cpu/micro/vector.h"

VECTOR_INLINE vec vec_fma(vec a, vec b, vec c)
{
#ifdef __FP_FAST_FMAF
    return (vec){fmaf(a[0], b[0], c[0]), fmaf(a[1], b[1], c[1]), fmaf(a[2], b[2], c[2]),
                 fmaf(a[3], b[3], c[3])};
#else
    return a * b + c;
#endif
}

VECTOR_INLINE vec vec_max(vec a, vec b)
{
    return vec_select(a > b, a, b);
}

VECTOR_INLINE vec vec_min(vec a, vec b)
{
    return vec_select(a < b, a, b);
}

VECTOR_INLINE vec vec_sqrt(vec value)
{
    return (vec){sqrtf(value[0]), sqrtf(value[1]), sqrtf(value[2]), sqrtf(value[3])};
}

VECTOR_INLINE vec vec_zip_low(vec a, vec b)
{
    return (vec){a[0], b[0], a[1], b[1]};
}

VECTOR_INLINE vec vec_zip_high(vec a, vec b)
{
    return (vec){a[2], b[2], a[3], b[3]};
}

VECTOR_INLINE vec_mask vec_from_bytes(const uint8_t bytes[LANES])
{
    return (vec_mask){bytes[0], bytes[1], bytes[2], bytes[3]};
}

VECTOR_INLINE vec vec_from_f16(vec_halves halves)
{
    return (vec){f16_to_float(halves[0]), f16_to_float(halves[1]), f16_to_float(halves[2]),
                 f16_to_float(halves[3])};
}

VECTOR_INLINE vec_halves vec_to_f16(vec value)
{
    return (vec_halves){f16_from_double(value[0]), f16_from_double(value[1]),
                        f16_from_double(value[2]), f16_from_double(value[3])};
}
