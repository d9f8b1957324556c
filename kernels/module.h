/* module.h: what a GPU back end's shared object gives the daemon.
 *
 * A module exports one symbol and imports none of the daemon's. The number in the symbol's name
 * rises with any change to what the two share: this file, device.h, kernel.h, ops.h, and the
 * tensors, types and statuses of base/. A module from another version is then refused. */
#pragma once

#include "base/log.h"
#include "kernels/device.h"

#define DEVICE_MODULE_SYMBOL "tensord_device_module_v2"

typedef void log_function(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);

struct device_module {
    /* A machine with no GPU has a count of 0, which is no error. */
    enum status (*count)(int *count, struct error *err);

    /* For an index below the count. */
    enum status (*open)(int index, const struct gpu_options *options, log_function *log,
                        struct device **out, struct error *err);
};

extern const struct device_module tensord_device_module_v2;
