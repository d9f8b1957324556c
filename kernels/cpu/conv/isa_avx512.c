/* isa_avx512.c: convolutions in vectors of sixteen floats. */
#include "kernels/cpu/conv/conv_isa.h"

#ifdef __x86_64__
#define CONV_SYMBOL conv_isa_avx512
#define FLOATS_SYMBOL isa_avx512
#define ISA_NAME "avx512"
#define ISA_NEEDS (CPU_AVX2 | CPU_AVX512)
#define ISA_TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma,f16c")))

/* The sums, 4 vectors of weights and the broadcasts fit the 32 registers. 64 divides most counts of
 * filters. */
#define LANES 16
#define TILE_SUMS 24
#define TILE_VECTORS 4

#include "kernels/cpu/micro/avx512.h"

#include "kernels/cpu/conv/micro/variant.h"
#endif
