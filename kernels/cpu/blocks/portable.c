/* portable.c: block matrices on any target, with products of bytes in 16 bits. */
#include "kernels/cpu/blocks/block_isa.h"

#define BLOCK_SYMBOL block_isa_portable
#define ISA_NAME "portable"
#define ISA_NEEDS 0
#define ISA_TARGET

#define LANES 4
#define FLOAT_ROWS 2
#define CODE_ROWS 1
#define SHORT_SUMS
#define KEEP_IN_REGISTER(sums) (void)(sums)

#include "kernels/cpu/micro/portable.h"

#include "kernels/cpu/blocks/variant.h"

typedef int16_t vec_pairs __attribute__((vector_size(4 * LANES)));

VECTOR_INLINE vec_sums high_bytes(vec_sums pairs)
{
    return (vec_sums)((vec_pairs)pairs >> 8);
}

VECTOR_INLINE vec_sums vec_pair_sums(vec_bits codes, const int8_t terms[4])
{
    vec_sums a = (vec_sums)codes;
    vec_sums b = (vec_sums)vec_all_bits(terms);
    return high_bytes(a) * high_bytes(b) + high_bytes(a << 8) * high_bytes(b << 8);
}

VECTOR_INLINE vec_bits vec_join_halves(vec_sums sums)
{
    return (vec_bits)(((vec_mask)((vec_bits)sums << 16) >> 16) + ((vec_mask)sums >> 16));
}

VECTOR_FUNCTION vec_bits look_up_bytes(const int8_t *table, vec_bits bytes)
{
    int8_t entries[sizeof bytes];
    memcpy(entries, &bytes, sizeof bytes);
    for (size_t i = 0; i < sizeof entries; i++)
        entries[i] = table[entries[i]];
    memcpy(&bytes, entries, sizeof bytes);
    return bytes;
}

VECTOR_INLINE vec_bits vec_look_up(const int8_t table[16], vec_bits bytes)
{
    return look_up_bytes(table, bytes);
}

VECTOR_INLINE vec_bits vec_widen_halves(vec_halves halves)
{
    return __builtin_convertvector(halves, vec_bits);
}
