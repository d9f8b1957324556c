/* isa_portable.c: vectors of four floats, which the compiler maps to whatever the target has. */
#include <math.h>

#include "kernels/cpu/isa.h"

#define ISA_SYMBOL isa_portable
#define ISA_NAME "portable"
#define ISA_NEEDS 0
#define ISA_TARGET

/* 12 sums, 2 vectors of b and a broadcast fit the 16 registers of the poorest target. */
#define LANES 4
#define TILE_ROWS 6
#define TILE_VECTORS 2

#define LACKS_MASKS

#define DOT_TERMS 2
#define DOT_ROWS 4

#include "kernels/cpu/micro/variant.h"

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

typedef int16_t vec_pairs __attribute__((vector_size(4 * LANES)));

VECTOR_INLINE vec_bits vec_load_terms(const int8_t *from)
{
    int8_t bytes __attribute__((vector_size(2 * LANES)));
    memcpy(&bytes, from, sizeof bytes);
    return (vec_bits) __builtin_convertvector(bytes, vec_pairs);
}

/* A product of an unsigned and a signed byte fits 16 bits. */
VECTOR_INLINE vec_bits vec_dot(vec_bits sums, vec_bits a, vec_bits b)
{
    vec_bits products = (vec_bits)((vec_pairs)a * (vec_pairs)b);
    return sums + (vec_bits)(((vec_mask)(products << 16) >> 16) + ((vec_mask)products >> 16));
}
