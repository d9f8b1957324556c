#include "tests/unit/kernels/gpus.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/unit/harness.h"

static const struct gpu_options every_kernel = {.kernels = GPU_KERNELS_UNTRIED};

bool select_emulator(void)
{
    char program[PATH_MAX] = "";
    ck_assert_int_gt(readlink("/proc/self/exe", program, sizeof program - 1), 0);
    *strrchr(program, '/') = '\0';

    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/tests/emulator/.libs/tensord-cuda.so", program);
    if (access(path, F_OK) != 0) {
        harness_skip("the GPU emulator: it is built only where configure finds g++");
        return false;
    }

    *strrchr(path, '/') = '\0';
    setenv("TENSORD_MODULE_DIR", path, true);
    return true;
}

/* Takes the GPUs out of a set, and closes the rest. */
static size_t take_gpus(struct device_set *set, struct device **devices, size_t limit)
{
    size_t count = 0;
    while (count < limit && set->count > 0 && set->serving[set->count - 1] != set->host)
        devices[count++] = set->serving[--set->count];
    device_set_close(set);
    return count;
}

size_t open_emulated_gpus(struct device **devices)
{
    if (!select_emulator())
        return 0;

    struct error err;
    struct device_set set;
    ASSERT_OK(device_set_open_with(&set, (const char *[]){"cuda:1", "cuda:0"}, 2, 1, &every_kernel,
                                   &err));
    return take_gpus(&set, devices, 2);
}

size_t open_real_gpus(struct device **devices, size_t limit)
{
    unsetenv("TENSORD_MODULE_DIR");

    struct error err;
    struct device_set set;
    ASSERT_OK(device_set_open_with(&set, NULL, 0, 1, &every_kernel, &err));
    return take_gpus(&set, devices, limit);
}
