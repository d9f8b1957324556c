/* selftest.h: a device proves its kernels before it serves.
 *
 * GPUs, drivers and vendor libraries come in more combinations than any test run has seen. */
#pragma once

#include "kernels/device.h"

/* Runs each usable kernel on a few small problems and compares it with the reference. One that
 * fails, or that accepts none of the problems, is switched off with a warning. An error means that
 * the device itself does not work. Nothing else may use the device meanwhile. */
MUST_CHECK enum status device_self_test(struct device *device, struct error *err);
