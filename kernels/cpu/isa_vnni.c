/* isa_vnni.c: AVX-512 with dot products of four bytes. It has only the kernel that those speed up,
 * and leaves the rest to isa_avx512.c. */
#include "kernels/cpu/drivers.h"

#ifdef __x86_64__
#include <immintrin.h>

#define ISA_NEEDS (CPU_AVX2 | CPU_AVX512 | CPU_VNNI)
#define ISA_TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx512vnni")))

/* 24 sums in the 32 registers. */
#define LANES 16
#define TILE_VECTORS 3
#define DOT_ROWS 8
#define DOT_TERMS 4

#include "kernels/cpu/micro/avx512.h"
#include "kernels/cpu/micro/dots.h"

VECTOR_INLINE vec_bits vec_load_terms(const int8_t *from)
{
    return (vec_bits)_mm512_loadu_si512(from);
}

VECTOR_INLINE vec_bits vec_dot(vec_bits sums, vec_bits a, vec_bits b)
{
    return (vec_bits)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}

BIND_PREPARE(isa_vnni, integer_matmul)
BIND_RUN(isa_vnni, integer_matmul)

const struct isa isa_vnni = {
    .name = "vnni",
    .needs = ISA_NEEDS,
    .lanes = LANES,
    .panel_columns = PANEL_COLUMNS,
    .dot_terms = DOT_TERMS,
    .stage_terms = stage_terms,
    .multiply_bytes = multiply_bytes,
    .kernels = {{"integer_matmul", "packed_vnni", ISA_NEEDS, integer_matmul_accepts,
                 prepare_integer_matmul, integer_matmul_release, INTEGER_WEIGHT_AND_ZEROS,
                 run_integer_matmul}},
};
#endif
