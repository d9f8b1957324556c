/* isa_avx2.c: vectors of eight floats, with FMA and F16C. */
#include "kernels/cpu/isa.h"

#ifdef __x86_64__
#define ISA_SYMBOL isa_avx2
#define ISA_NAME "avx2"
#define ISA_NEEDS CPU_AVX2
#define ISA_TARGET __attribute__((target("avx2,fma,f16c")))

/* 12 sums, 2 vectors of b and 2 broadcasts fill the 16 registers. */
#define LANES 8
#define TILE_ROWS 6
#define TILE_VECTORS 2

/* A pair of steps takes twice the vectors of b. */
#define PAIRED_ROWS 5

#include "kernels/cpu/micro/avx2.h"

#include "kernels/cpu/micro/variant.h"
#endif
