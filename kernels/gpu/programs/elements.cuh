/* elements.cuh: loading and storing an element of any type, converted as base/dtype.h says.
 *
 * Programs compute in float (for FP32, FP16 and BF16 alone), double, int64_t or uint64_t. The type
 * in memory is known only at run time. All threads of a block branch alike on it, and one program
 * then serves every type. */
#pragma once

#include <math.h>

#include "kernels/gpu/task.h"
#include "kernels/gpu/vendor.h"

#define DEVICE __device__ __forceinline__
#define OUT_OF_LINE static __device__ __attribute__((noinline))
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

DEVICE bool is_present(const gpu_view &view)
{
    return view.dtype != DT_NONE;
}

DEVICE bool is_narrow_float(const gpu_view &view)
{
    return view.kind == CLASS_FLOAT && view.dtype != DT_F64;
}

/* The view whose first element is the given one. */
DEVICE gpu_view at(gpu_view view, int64_t row, int64_t column)
{
    view.data += row * view.row_stride + column * view.column_stride;
    return view;
}

DEVICE gpu_view at(const gpu_view &view, int64_t column)
{
    return at(view, 0, column);
}

DEVICE gpu_view transposed(gpu_view view)
{
    return {view.data,  view.column_stride, view.row_stride,
            view.dtype, view.kind,          view.element_bytes};
}

DEVICE uint64_t load_bits(const gpu_view &view)
{
    switch (view.element_bytes) {
    case 1:
        return *(const uint8_t *)view.data;
    case 2:
        return *(const uint16_t *)view.data;
    case 4:
        return *(const uint32_t *)view.data;
    default:
        return *(const uint64_t *)view.data;
    }
}

DEVICE void store_bits(const gpu_view &view, uint64_t bits)
{
    switch (view.element_bytes) {
    case 1:
        *(uint8_t *)view.data = (uint8_t)bits;
        break;
    case 2:
        *(uint16_t *)view.data = (uint16_t)bits;
        break;
    case 4:
        *(uint32_t *)view.data = (uint32_t)bits;
        break;
    default:
        *(uint64_t *)view.data = bits;
    }
}

/* Integers are loaded only from integers and BOOL. */
template <class T> DEVICE T load(const gpu_view &view)
{
    uint64_t bits = load_bits(view);
    if (view.kind != CLASS_SIGNED)
        return (T)(view.kind == CLASS_BOOL ? bits != 0 : bits);

    int spare = 64 - 8 * view.element_bytes;
    return (T)((int64_t)(bits << spare) >> spare);
}

template <> DEVICE float load<float>(const gpu_view &view)
{
    if (view.dtype == DT_F32)
        return *(const float *)view.data;

    uint16_t bits = *(const uint16_t *)view.data;
    return view.dtype == DT_F16 ? __half2float(__ushort_as_half(bits))
                                : __uint_as_float((uint32_t)bits << 16);
}

template <> DEVICE double load<double>(const gpu_view &view)
{
    if (view.kind == CLASS_FLOAT)
        return view.dtype == DT_F64 ? *(const double *)view.data : load<float>(view);
    return view.kind == CLASS_SIGNED ? (double)load<int64_t>(view) : (double)load<uint64_t>(view);
}

template <class T> DEVICE T load_or(const gpu_view &view, T otherwise)
{
    return is_present(view) ? load<T>(view) : otherwise;
}

DEVICE uint16_t round_to_bf16(float value)
{
    uint32_t bits = __float_as_uint(value);
    if (isnan(value))
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* Of the two floats around an inexact value, the one whose last bit is set. Rounding that to 16
 * bits gives what rounding the double would. */
DEVICE float round_to_odd(double value)
{
    float nearest = (float)value;
    uint32_t bits = __float_as_uint(nearest);
    if (nearest == value || isnan(value) || bits & 1)
        return nearest;
    return __uint_as_float(fabs((double)nearest) > fabs(value) ? bits - 1 : bits + 1);
}

DEVICE uint64_t truncate_to_bits(double value, dtype dtype)
{
    if (isnan(value))
        return 0;
    if (value >= 0x1p63)
        return dtype != DT_U64 ? INT64_MAX : value < 0x1p64 ? (uint64_t)value : UINT64_MAX;
    return (uint64_t)(value <= -0x1p63 ? INT64_MIN : (int64_t)value);
}

DEVICE void store(const gpu_view &view, float value)
{
    if (view.dtype == DT_F32)
        *(float *)view.data = value;
    else if (view.dtype == DT_F16)
        *(uint16_t *)view.data = __half_as_ushort(__float2half(value));
    else
        *(uint16_t *)view.data = round_to_bf16(value);
}

DEVICE void store(const gpu_view &view, double value)
{
    if (view.dtype == DT_F64)
        *(double *)view.data = value;
    else if (view.kind == CLASS_FLOAT)
        store(view, view.dtype == DT_F32 ? (float)value : round_to_odd(value));
    else
        store_bits(view,
                   view.kind == CLASS_BOOL ? value != 0 : truncate_to_bits(value, view.dtype));
}

/* Integers are stored only to integers and BOOL. */
DEVICE void store(const gpu_view &view, uint64_t value)
{
    store_bits(view, view.kind == CLASS_BOOL ? value != 0 : value);
}

DEVICE void store(const gpu_view &view, int64_t value)
{
    store(view, (uint64_t)value);
}
