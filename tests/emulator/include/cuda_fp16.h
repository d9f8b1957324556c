/* cuda_fp16.h: the emulator's half-precision conversions. C++. */
#pragma once

extern "C" {
#include "base/dtype.h"
}

struct __half {
    uint16_t bits;
};

inline __half __ushort_as_half(uint16_t bits)
{
    return {bits};
}

inline uint16_t __half_as_ushort(__half value)
{
    return value.bits;
}

inline float __half2float(__half value)
{
    return f16_to_float(value.bits);
}

inline __half __float2half(float value)
{
    return {f16_from_double(value)};
}
