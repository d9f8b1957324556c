/* isa_avx2.c: convolutions in vectors of eight floats. */
#include "kernels/cpu/conv/conv_isa.h"

#ifdef __x86_64__
#define CONV_SYMBOL conv_isa_avx2
#define FLOATS_SYMBOL isa_avx2
#define ISA_NAME "avx2"
#define ISA_NEEDS CPU_AVX2
#define ISA_TARGET __attribute__((target("avx2,fma,f16c")))

/* The sums, 2 vectors of weights and 2 broadcasts fill the 16 registers. */
#define LANES 8
#define TILE_SUMS 12
#define TILE_VECTORS 2

#include "kernels/cpu/micro/avx2.h"

#include "kernels/cpu/conv/micro/variant.h"
#endif
