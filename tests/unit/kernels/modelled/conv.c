#include "tests/unit/kernels/modelled/intrinsics.h"

#define isa_avx512 modelled_floats
#define conv_isa_avx512 modelled_conv
#include "kernels/cpu/conv/isa_avx512.c" /* NOLINT(bugprone-suspicious-include) */
