#include "tests/unit/kernels/modelled/intrinsics.h"

#define bf16_attention_kernel modelled_bf16_attention
#define isa_avx512 modelled_floats
#include "kernels/cpu/low_precision/bf16_attention.c" /* NOLINT(bugprone-suspicious-include) */
