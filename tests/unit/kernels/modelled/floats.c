#include "tests/unit/kernels/modelled/intrinsics.h"

#define isa_avx512 modelled_floats
#include "kernels/cpu/isa_avx512.c" /* NOLINT(bugprone-suspicious-include) */
