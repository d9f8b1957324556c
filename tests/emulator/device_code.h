/* device_code.h: what nvcc gives device code without an #include. C++. */
#pragma once

#include <string.h>

#include "tests/emulator/emulator.h"
#include "tests/emulator/instructions.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static /* one block runs at a time */

#define blockIdx emulator_self.block
#define threadIdx emulator_self.thread
#define __syncthreads emulator_barrier

template <class T> inline T __shfl_xor_sync(unsigned, T value, int distance)
{
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = emulator_shuffle_xor(bits, distance);
    memcpy(&value, &bits, sizeof value);
    return value;
}

inline int atomicExch(int *address, int value)
{
    return __atomic_exchange_n(address, value, __ATOMIC_RELAXED);
}

inline unsigned long long atomicCAS(unsigned long long *address, unsigned long long expected,
                                    unsigned long long value)
{
    return __sync_val_compare_and_swap(address, expected, value);
}

inline int __clzll(long long value)
{
    return value == 0 ? 64 : __builtin_clzll((unsigned long long)value);
}

inline uint64_t __umul64hi(uint64_t a, uint64_t b)
{
    return (uint64_t)((unsigned __int128)a * b >> 64);
}

/* A GPU multiplies by the reciprocal, and takes that for 0 if it is subnormal. */
inline float __fdividef(float a, float b)
{
    return a * (fabsf(b) > 0x1p126F ? 0 : 1 / b);
}

inline float rsqrtf(float value)
{
    return 1 / sqrtf(value);
}

inline float __uint_as_float(unsigned bits)
{
    return __builtin_bit_cast(float, bits);
}

inline unsigned __float_as_uint(float value)
{
    return __builtin_bit_cast(unsigned, value);
}
