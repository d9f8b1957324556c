/* device.h: a CPU whose only kernels are AVX-512's and AMX's, built from their own sources over
 * intrinsics.h and tile_unit.h. It shows that their layouts, edges and arithmetic are right if the
 * processor does what its manual says, and nothing of what the compiler makes of them. */
#pragma once

#include "kernels/device.h"

/* NULL if it has no kernel for the op, or this is no build for x86-64. */
struct device *open_modelled_cpu(const char *op, int threads);
