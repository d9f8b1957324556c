/* gpus.h: the GPUs that tests can use. Each function adds to `devices` and returns how many. */
#pragma once

#include "kernels/devices.h"

/* Points TENSORD_MODULE_DIR at tests/emulator. If that is not built, says skipped and is false. */
bool select_emulator(void);

/* Its two devices, with waves of 32 and of 64, or none. */
size_t open_emulated_gpus(struct device **devices);

/* This machine's GPUs, up to `limit`. */
size_t open_real_gpus(struct device **devices, size_t limit);
