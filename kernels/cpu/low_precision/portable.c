/* portable.c: products of bytes that are widened to 16 bits. */
#include "kernels/cpu/low_precision/int8_isa.h"

#define INT8_SYMBOL int8_isa_portable
#define ISA_NAME "portable"
#define ISA_NEEDS 0
#define ISA_TARGET

#define LANES 4
#define TILE_VECTORS 2
#define DOT_TERMS 2
#define DOT_ROWS 4

#include "kernels/cpu/micro/portable.h"

#include "kernels/cpu/low_precision/variant.h"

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
