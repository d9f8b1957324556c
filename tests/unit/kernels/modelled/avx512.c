#include "tests/unit/kernels/modelled/intrinsics.h"

#define int8_isa_avx512 modelled_avx512
#include "kernels/cpu/low_precision/avx512.c" /* NOLINT(bugprone-suspicious-include) */
