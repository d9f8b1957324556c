/* isa_portable.c: convolutions in vectors of four floats, on any target. */
#include "kernels/cpu/conv/conv_isa.h"

#define CONV_SYMBOL conv_isa_portable
#define FLOATS_SYMBOL isa_portable
#define ISA_NAME "portable"
#define ISA_NEEDS 0
#define ISA_TARGET

/* The sums, 2 vectors of weights and a broadcast fit the 16 registers of the poorest target. */
#define LANES 4
#define TILE_SUMS 12
#define TILE_VECTORS 2

#include "kernels/cpu/micro/portable.h"

#include "kernels/cpu/conv/micro/variant.h"
