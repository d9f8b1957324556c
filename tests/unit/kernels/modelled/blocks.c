#include "tests/unit/kernels/modelled/intrinsics.h"

#define block_isa_vnni modelled_blocks
#include "kernels/cpu/blocks/vnni.c" /* NOLINT(bugprone-suspicious-include) */
