#include <stdlib.h>

#include "tests/unit/kernels/rig.h"

/* The other files check every op that has a reference, so this leaves no variant unaccounted for.
 */
TEST(every_variant_is_checked_or_reported_as_skipped)
{
    struct rig rig;
    rig_init(&rig, NULL);

    for (size_t d = 0; d < rig.device_count; d++) {
        const struct device *device = rig.devices[d].device;
        ck_assert_msg(!device->disabled_kernels, "%s failed a self-test", device->name);

        for (size_t i = 0; i < device->kernel_count; i++) {
            const struct kernel *kernel = &device->kernels[i];
            ck_assert_msg(reference_kernel(kernel->op), "%s is not an op", kernel->op);
            if (!kernel_is_usable(device, kernel))
                harness_skip("%s %s cannot run on %s", kernel->op, kernel->name,
                             device->description);
        }
    }
    rig_fini(&rig);
}

TEST(memory_that_is_taken_shows_in_a_device_s_usage)
{
    const size_t size_bytes = 32 * MIB;
    struct error err;
    struct rig rig;
    rig_init(&rig, NULL);
    char *zeros = calloc(1, size_bytes);
    ck_assert(zeros);

    for (const struct rig_device *on = rig.devices; on < rig.devices + rig.device_count; on++) {
        const struct device_ops *ops = on->device->ops;
        uint64_t before, after, total;
        void *memory;
        ck_assert(ops->memory_usage(on->device, &before, &total));
        ASSERT_OK(ops->memory_create(on->device, MEMORY_DEVICE, size_bytes, &memory, &err));
        ASSERT_OK(ops->copy(on->stream, COPY_TO_DEVICE, memory, zeros, size_bytes, &err));
        ASSERT_OK(ops->stream_wait(on->stream, &err));

        ck_assert(ops->memory_usage(on->device, &after, &total));
        ck_assert_uint_ge(after, before + size_bytes / 2);
        ck_assert_uint_le(after, total);
        ops->memory_destroy(on->device, MEMORY_DEVICE, memory);
    }
    free(zeros);
    rig_fini(&rig);
}
