/* devices.h: the devices that a process computes on, opened from their names. */
#pragma once

#include "kernels/device.h"

#define MAX_DEVICES 16

/* Constant once opened. */
struct device_set {
    struct device *host;                 /* always open: it runs the steps that a GPU cannot */
    struct device *serving[MAX_DEVICES]; /* where models are placed; may include the host */
    size_t count;
};

/* A name is "auto", "cpu", "cuda:N" or "rocm:N". No names at all mean "auto", which is every GPU
 * that works, or else the CPU. Any other device that cannot be opened is an error. */
MUST_CHECK enum status device_set_open_with(struct device_set *set, const char *const *names,
                                            size_t name_count, int cpu_threads,
                                            const struct gpu_options *options, struct error *err);

/* With the best kernels and no profiler. */
MUST_CHECK enum status device_set_open(struct device_set *set, const char *const *names,
                                       size_t name_count, int cpu_threads, struct error *err);
void device_set_close(struct device_set *set);
