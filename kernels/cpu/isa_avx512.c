/* isa_avx512.c: vectors of sixteen floats. */
#include "kernels/cpu/isa.h"

#ifdef __x86_64__
#include <immintrin.h>

#define ISA_SYMBOL isa_avx512
#define ISA_NAME "avx512"
#define ISA_NEEDS (CPU_AVX2 | CPU_AVX512)
#define ISA_TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma,f16c")))

/* 24 sums in the 32 registers. 48 columns divide the widths of most transformers. */
#define LANES 16
#define TILE_ROWS 8
#define TILE_VECTORS 3

/* 21 sums, 6 vectors of b, 2 broadcasts and 2 sums of those. */
#define PAIRED_ROWS 7

#include "kernels/cpu/micro/avx512.h"
#include "kernels/cpu/micro/variant.h"
#endif
