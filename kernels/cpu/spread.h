/* spread.h: kernels that spread the reference's own arithmetic over the threads. */
#pragma once

#include "kernels/kernel.h"

#define SPREAD_KERNEL_COUNT 3
extern const struct kernel spread_kernels[SPREAD_KERNEL_COUNT];
