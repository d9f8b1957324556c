#include "tests/unit/kernels/modelled/device.h"

#include <stdio.h>

#include "kernels/cpu/low_precision/int8_isa.h"
#include "tests/unit/harness.h"

#ifdef __x86_64__
extern const struct int8_isa modelled_avx512, modelled_vnni;
extern const struct kernel modelled_bf16;
extern const struct isa modelled_floats;

struct device *open_modelled_cpu(const char *op, int threads)
{
    static struct kernel kernels[2 * INT8_KERNEL_COUNT + 1 + ISA_KERNEL_COUNT];
    memcpy(kernels, modelled_vnni.kernels, sizeof modelled_vnni.kernels);
    memcpy(kernels + INT8_KERNEL_COUNT, modelled_avx512.kernels, sizeof modelled_avx512.kernels);
    kernels[2 * INT8_KERNEL_COUNT] = modelled_bf16;
    memcpy(kernels + 2 * INT8_KERNEL_COUNT + 1, modelled_floats.kernels,
           sizeof modelled_floats.kernels);

    bool has_op = false;
    for (size_t i = 0; i < COUNT_OF(kernels); i++) {
        kernels[i].needs = 0;
        has_op |= op && strcmp(kernels[i].op, op) == 0;
    }
    if (!has_op)
        return NULL;

    struct error err;
    struct device *cpu;
    ASSERT_OK(cpu_open(threads, &cpu, &err));
    snprintf(cpu->name, sizeof cpu->name, "modelled cpu");
    cpu->kernels = kernels;
    cpu->kernel_count = COUNT_OF(kernels);
    return cpu;
}
#else
struct device *open_modelled_cpu(const char *op, int threads)
{
    (void)op, (void)threads;
    return NULL;
}
#endif
