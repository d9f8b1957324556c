/* device_code.h: what nvcc gives device code without an #include. C++. */
#pragma once

#include <string.h>

#include "tests/emulator/emulator.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static /* one block runs at a time */

#define blockIdx emulator_self.block
#define threadIdx emulator_self.thread
#define warpSize emulator_self.wave_width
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

inline float __uint_as_float(unsigned bits)
{
    return __builtin_bit_cast(float, bits);
}

inline unsigned __float_as_uint(float value)
{
    return __builtin_bit_cast(unsigned, value);
}
