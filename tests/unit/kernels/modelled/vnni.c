#include "tests/unit/kernels/modelled/intrinsics.h"

#define dots_vnni modelled_vnni
#include "kernels/cpu/dots/vnni.c" /* NOLINT(bugprone-suspicious-include) */
