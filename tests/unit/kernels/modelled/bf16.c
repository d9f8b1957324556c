#include "tests/unit/kernels/modelled/intrinsics.h"

#define bf16_linear modelled_bf16
#include "kernels/cpu/low_precision/bf16.c" /* NOLINT(bugprone-suspicious-include) */
