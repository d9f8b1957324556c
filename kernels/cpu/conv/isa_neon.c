/* isa_neon.c: convolutions in vectors of four floats, on AArch64. */
#include "kernels/cpu/conv/conv_isa.h"

#ifdef __aarch64__
#define CONV_SYMBOL conv_isa_neon
#define FLOATS_SYMBOL isa_neon
#define ISA_NAME "neon"
#define ISA_NEEDS CPU_NEON
#define ISA_TARGET

/* The sums, 4 vectors of weights and the broadcasts fit the 32 registers. */
#define LANES 4
#define TILE_SUMS 24
#define TILE_VECTORS 4

#include "kernels/cpu/micro/neon.h"

#include "kernels/cpu/conv/micro/variant.h"
#endif
