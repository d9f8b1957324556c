#include "tests/unit/kernels/modelled/intrinsics.h"

#define int8_isa_vnni modelled_vnni
#include "kernels/cpu/low_precision/vnni.c" /* NOLINT(bugprone-suspicious-include) */
