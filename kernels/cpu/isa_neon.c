/* isa_neon.c: vectors of four floats, on AArch64. */
#include "kernels/cpu/isa.h"

#ifdef __aarch64__
#define ISA_SYMBOL isa_neon
#define ISA_NAME "neon"
#define ISA_NEEDS CPU_NEON
#define ISA_TARGET

/* 24 sums, 4 vectors of b and the broadcasts in the 32 registers. A panel is a cache line wide. */
#define LANES 4
#define TILE_ROWS 6
#define TILE_VECTORS 4

#include "kernels/cpu/micro/neon.h"

#include "kernels/cpu/micro/variant.h"
#endif
