#include "tests/unit/kernels/modelled/intrinsics.h"

#define dots_avx512 modelled_avx512
#include "kernels/cpu/dots/avx512.c" /* NOLINT(bugprone-suspicious-include) */
