#include <dlfcn.h>
#include <stdlib.h>

#include "base/macros.h"
#include "kernels/devices.h"
#include "tests/unit/harness.h"

static const struct {
    const char *names[2];
    const char *message;
} refusals[] = {
    {{"gpu"}, "unknown device \"gpu\"; expected auto, cpu, cuda:N or rocm:N"},
    {{""}, "unknown device"},
    {{"cuda"}, "unknown device"},
    {{"cuda:"}, "unknown device"},
    {{"cuda:-1"}, "unknown device"},
    {{"cuda:00"}, "unknown device"},
    {{"cuda:0x"}, "unknown device"},
    {{"cuda:4294967296"}, "unknown device"},
    {{"cpu:0"}, "unknown device"},
    {{"cpu", "cpu"}, "\"cpu\" is named twice"},
    {{"cuda:0", "cuda:0"}, "\"cuda:0\" is named twice"},
    {{"cpu", "auto"}, "\"auto\" cannot be combined"},
};

TEST_EACH(a_bad_list_of_names_is_refused, COUNT_OF(refusals))
{
    struct error err;
    struct device_set set;
    const char *const *names = refusals[_i].names;
    ASSERT_FAILS(device_set_open(&set, names, names[1] ? 2 : 1, 1, &err), ST_INVALID,
                 refusals[_i].message);
}

TEST(the_cpu_serves_when_it_is_named)
{
    struct error err;
    struct device_set set;
    ASSERT_OK(device_set_open(&set, (const char *[]){"cpu"}, 1, 1, &err));
    ck_assert_uint_eq(set.count, 1);
    ck_assert_ptr_eq(set.serving[0], set.host);
    device_set_close(&set);
}

TEST(without_a_driver_only_auto_falls_back_and_no_module_is_loaded)
{
    if (dlopen("libcuda.so.1", RTLD_LAZY)) {
        harness_skip("falling back to the CPU: this machine has an NVIDIA driver");
        return;
    }
    unsetenv("TENSORD_MODULE_DIR");

    struct error err;
    struct device_set set;
    ASSERT_FAILS(device_set_open(&set, (const char *[]){"cpu", "cuda:0"}, 2, 1, &err), ST_NOT_FOUND,
                 "cannot open cuda:0: no NVIDIA driver");

    ASSERT_OK(device_set_open(&set, NULL, 0, 1, &err));
    ck_assert_uint_eq(set.count, 1);
    ck_assert_ptr_eq(set.serving[0], set.host);
    ck_assert_ptr_null(dlopen("tensord-cuda.so", RTLD_LAZY | RTLD_NOLOAD));
    device_set_close(&set);
}
