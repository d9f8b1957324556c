/* isa_portable.c: vectors of four floats, which the compiler maps to whatever the target has. */
#include "kernels/cpu/isa.h"

#define ISA_SYMBOL isa_portable
#define ISA_NAME "portable"
#define ISA_NEEDS 0
#define ISA_TARGET

/* 12 sums, 2 vectors of b and a broadcast fit the 16 registers of the poorest target. */
#define LANES 4
#define TILE_ROWS 6
#define TILE_VECTORS 2

#include "kernels/cpu/micro/portable.h"

#include "kernels/cpu/micro/variant.h"
