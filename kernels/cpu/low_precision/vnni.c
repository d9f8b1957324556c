/* vnni.c: AVX-512 with dot products of four bytes. */
#include "kernels/cpu/low_precision/int8_isa.h"

#ifdef __x86_64__
#define INT8_SYMBOL int8_isa_vnni
#define ISA_NAME "vnni"
#define ISA_NEEDS (CPU_AVX2 | CPU_AVX512 | CPU_VNNI)
#define ISA_TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx512vnni")))

/* 24 sums in the 32 registers. */
#define LANES 16
#define TILE_VECTORS 3
#define DOT_ROWS 8
#define DOT_TERMS 4

#include "kernels/cpu/micro/avx512.h"

#include "kernels/cpu/low_precision/variant.h"

VECTOR_INLINE vec_bits vec_load_terms(const int8_t *from)
{
    return (vec_bits)_mm512_loadu_si512(from);
}

VECTOR_INLINE vec_bits vec_dot(vec_bits sums, vec_bits a, vec_bits b)
{
    return (vec_bits)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}
#endif
