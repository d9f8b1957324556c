/* instructions.cuh: the single instructions that C++ cannot spell, and hints to the compiler. No
 * other file holds PTX.
 *
 * tests/emulator/instructions.h has the same functions, written from the PTX manual. */
#pragma once

#include "kernels/gpu/programs/elements.cuh"

#if defined(__HIP_PLATFORM_AMD__)

DEVICE int wave_width()
{
    return warpSize;
}

DEVICE float fast_exp2(float x)
{
    return exp2f(x);
}

constexpr bool has_tanh_instruction = false;

DEVICE float rough_tanh(float x)
{
    return tanhf(x);
}

template <dtype type> DEVICE uint32_t round_pair(float low, float high)
{
    auto round = [](float x) -> uint32_t {
        return type == DT_F16 ? __half_as_ushort(__float2half(x)) : round_to_bf16(x);
    };
    return round(low) | round(high) << 16;
}

template <class T> DEVICE T *in_global_memory(T *address)
{
    return (T *)(__attribute__((address_space(1))) T *)address;
}

DEVICE char *settled(char *address)
{
    return address;
}

#elif defined(__CUDACC__)

/* nvcc takes warpSize for a variable, and would divide by it the long way. */
DEVICE int wave_width()
{
    return 32;
}

/* The whole wave must call it. */
DEVICE bool in_any_lane(bool condition)
{
    return __any_sync(~0U, condition);
}

/* Within 2 units of the last place. Subnormal results are 0. */
DEVICE float fast_exp2(float x)
{
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

constexpr bool has_tanh_instruction = true;

/* Its relative error is up to 2^-11, so it is for 16-bit outputs only. */
DEVICE float rough_tanh(float x)
{
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

template <dtype type> DEVICE uint32_t round_pair(float low, float high)
{
    uint32_t pair;
    if constexpr (type == DT_F16)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* The compiler cannot tell that of an address that it read from a task. */
template <class T> DEVICE T *in_global_memory(T *address)
{
    __builtin_assume(__isGlobal(address));
    return address;
}

/* Hides how an address was summed. nvcc would keep the terms apart, in registers of their own. */
DEVICE char *settled(char *address)
{
    asm("" : "+l"(address));
    return address;
}

DEVICE uint32_t shared_address(const void *address)
{
    return (uint32_t)__cvta_generic_to_shared(address);
}

/* Starts a copy of 16 aligned bytes to shared memory, or if `exists` is false, of zeros.
 * Then `from` is not read, and may point anywhere. */
DEVICE void start_copy(void *to, const void *from, bool exists)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)),
                   "r"(exists ? 16 : 0)
                 : "memory");
}

/* This thread's own. Others may read them after a barrier. */
DEVICE void await_copies()
{
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* A wave loads four 8 by 8 matrices of 16-bit elements from shared memory. Lane 8m + r gives the
 * address of row r of matrix m. Lane 4r + c gets elements 2c and 2c + 1 of row r of each, or of
 * column r if they are transposed. */
template <bool is_transposed> DEVICE void load_matrices(uint32_t (&pairs)[4], const void *row)
{
#define LOAD_MATRICES(option)                                                              \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0,%1,%2,%3}, [%4];" \
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])          \
                 : "r"(shared_address(row))                                                \
                 : "memory")
    if constexpr (is_transposed)
        LOAD_MATRICES(".trans");
    else
        LOAD_MATRICES("");
#undef LOAD_MATRICES
}

/* A wave adds a [16,16] @ b [16,8] to its sums. Lane 4r + c has columns 2c and 2c + 1 of the sums,
 * in rows r (`upper`) and r + 8 (`lower`). In the layout of load_matrices(), a is its four quarters
 * column by column, and b is its upper and lower half, each transposed. */
template <dtype type>
DEVICE void multiply_matrices(float *upper, float *lower, const uint32_t (&a)[4], const uint32_t *b)
{
#define MULTIPLY_MATRICES(name)                                                   \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." name "." name ".f32 "   \
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"          \
                 : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1]) \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (type == DT_F16)
        MULTIPLY_MATRICES("f16");
    else
        MULTIPLY_MATRICES("bf16");
#undef MULTIPLY_MATRICES
}

#endif
