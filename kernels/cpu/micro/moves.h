/* moves.h: the micro-kernels that change the order or the type of elements. */
#pragma once

#include <math.h>

#include "base/macros.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/micro/vector.h"

/* Up to LANES by LANES. Interleaving the two halves log2(LANES) times is a transposition. */
VECTOR_INLINE void transpose_tile(float *to, int64_t to_stride, const float *from,
                                  int64_t from_stride, int64_t rows, int64_t columns)
{
    vec lines[LANES];
    UNROLLED
    for (int j = 0; j < LANES; j++)
        lines[j] = j < columns ? vec_load(from + j * from_stride, rows) : vec_all(0);

    UNROLLED
    for (int joined = 1; joined < LANES; joined *= 2) {
        vec zipped[LANES];
        UNROLLED
        for (int j = 0; j < LANES; j++)
            zipped[j] = j % 2 ? vec_zip_high(lines[j / 2], lines[(j + LANES) / 2])
                              : vec_zip_low(lines[j / 2], lines[(j + LANES) / 2]);
        UNROLLED
        for (int j = 0; j < LANES; j++)
            lines[j] = zipped[j];
    }

    UNROLLED
    for (int i = 0; i < LANES; i++)
        if (i < rows)
            vec_store(to + i * to_stride, lines[i], columns);
}

VECTOR_FUNCTION void transpose(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                               int64_t rows, int64_t columns)
{
    for (int64_t j = 0; j < columns; j += LANES)
        for (int64_t i = 0; i < rows; i += LANES)
            transpose_tile(to + i * to_stride + j, to_stride, from + j * from_stride + i,
                           from_stride, rows - i, columns - j);
}

VECTOR_FUNCTION void fill(float *to, const float *from, int64_t length)
{
    vec value = (vec)vec_all_bits(from);
    for (int64_t i = 0; i < length; i += LANES)
        vec_store(to + i, value, length - i);
}

/* GCC makes one instruction of this loop, and four of __builtin_convertvector. */
VECTOR_INLINE vec vec_from_bf16(vec_halves halves)
{
    vec_bits bits = {0};
    UNROLLED
    for (int i = 0; i < LANES; i++)
        bits[i] = halves[i];
    return (vec)(bits << 16);
}

/* `size_bytes` is a constant, so that one case remains. */
VECTOR_INLINE vec vec_widen(const void *from, enum dtype dtype, size_t size_bytes, int64_t count)
{
    if (size_bytes == sizeof(int32_t))
        return __builtin_convertvector((vec_mask)vec_load(from, count), vec);

    if (size_bytes == sizeof(uint16_t)) {
        vec_halves halves = {0};
        memcpy(&halves, from, (size_t)count * sizeof(uint16_t));
        return dtype == DT_F16 ? vec_from_f16(halves) : vec_from_bf16(halves);
    }

    uint8_t bytes[LANES] = {0};
    memcpy(bytes, from, (size_t)count);
    vec_mask integers = vec_from_bytes(bytes);
    if (dtype == DT_I8)
        integers = (integers ^ 128) - 128;
    return __builtin_convertvector(dtype == DT_BOOL ? -(integers != 0) : integers, vec);
}

VECTOR_INLINE void widen_from(enum dtype dtype, size_t size_bytes, float *to, const char *from,
                              int64_t length)
{
    for (; length >= LANES; length -= LANES, to += LANES, from += LANES * size_bytes)
        vec_store(to, vec_widen(from, dtype, size_bytes, LANES), LANES);
    if (length > 0)
        vec_store(to, vec_widen(from, dtype, size_bytes, length), length);
}

VECTOR_FUNCTION void widen(float *to, const void *from, enum dtype dtype, int64_t length)
{
    switch (dtype) {
    case DT_F16:
        widen_from(DT_F16, 2, to, from, length);
        break;
    case DT_BF16:
        widen_from(DT_BF16, 2, to, from, length);
        break;
    case DT_I32:
        widen_from(DT_I32, 4, to, from, length);
        break;
    case DT_BOOL:
    case DT_U8:
    case DT_I8:
        widen_from(dtype, 1, to, from, length);
        break;
    default:
        for (int64_t i = 0; i < length; i++)
            to[i] = (float)element_load_double(from, dtype, i);
    }
}

/* Rounds to nearest even. A NaN is replaced first, since rounding could carry out of it. */
VECTOR_INLINE vec_halves vec_to_bf16(vec value)
{
    vec_bits bits = (vec_bits)vec_select(vec_abs(value) <= INFINITY, value, vec_all(NAN));
    return __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16, vec_halves);
}

/* As element_store_double() does. From 2^31 on, a float's low bits are 0, until it saturates. */
VECTOR_INLINE vec_bytes vec_to_bytes(vec value)
{
    vec small = vec_select(vec_abs(value) < 0x1p31F, value, vec_all(0));
    vec_mask integers = __builtin_convertvector(small, vec_mask) | (value >= 0x1p63F);
    return __builtin_convertvector(__builtin_convertvector(integers, vec_halves), vec_bytes);
}

VECTOR_INLINE void narrow_vector(void *to, const float *from, enum dtype dtype, int64_t i,
                                 int64_t count)
{
    vec value = vec_load(from + i, count);
    if (dtype == DT_F16 || dtype == DT_BF16) {
        vec_halves halves = dtype == DT_F16 ? vec_to_f16(value) : vec_to_bf16(value);
        memcpy((uint16_t *)to + i, &halves, (size_t)count * sizeof(uint16_t));
    } else {
        vec_bytes bytes = vec_to_bytes(value);
        memcpy((uint8_t *)to + i, &bytes, (size_t)count);
    }
}

VECTOR_INLINE void narrow_to(enum dtype dtype, void *to, const float *from, int64_t length)
{
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES)
        narrow_vector(to, from, dtype, i, LANES);
    if (i < length)
        narrow_vector(to, from, dtype, i, length - i);
}

VECTOR_FUNCTION void narrow(void *to, const float *from, enum dtype dtype, int64_t length)
{
    if (dtype == DT_BF16)
        narrow_to(DT_BF16, to, from, length);
    else
        narrow_to(dtype, to, from, length);
}
