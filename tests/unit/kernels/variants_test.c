#include "tests/unit/kernels/rig.h"

/* The other files check every op that has a reference, so this leaves no variant unaccounted for.
 */
TEST(every_variant_is_checked_or_reported_as_skipped)
{
    struct rig rig;
    rig_init(&rig, NULL);

    for (size_t d = 0; d < rig.device_count; d++) {
        const struct device *device = rig.devices[d].device;
        ck_assert_uint_le(device->kernel_count, 64);
        ck_assert_msg(device->disabled_kernels == 0, "%s failed a self-test", device->name);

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
