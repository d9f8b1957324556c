#include "tests/unit/kernels/modelled/device.h"

#include <stdio.h>

#include "kernels/cpu/blocks/block_isa.h"
#include "kernels/cpu/conv/conv_isa.h"
#include "kernels/cpu/low_precision/int8_isa.h"
#include "tests/unit/harness.h"

#ifdef __x86_64__
extern const struct int8_isa modelled_avx512, modelled_vnni, modelled_amx;
extern const struct kernel modelled_bf16, modelled_amx_bf16, modelled_bf16_attention;
extern const struct isa modelled_floats;
extern const struct block_isa modelled_blocks;
extern const struct conv_isa modelled_conv;

static struct kernel kernels[128];

static size_t append(size_t count, const struct kernel *rows, size_t row_count)
{
    ck_assert_uint_le(count + row_count, COUNT_OF(kernels));
    memcpy(kernels + count, rows, row_count * sizeof *rows);
    return count + row_count;
}

struct device *open_modelled_cpu(const char *op, int threads)
{
    size_t count = append(0, modelled_vnni.kernels, modelled_vnni.kernel_count);
    count = append(count, modelled_avx512.kernels, modelled_avx512.kernel_count);
    count = append(count, modelled_amx.kernels, modelled_amx.kernel_count);
    count = append(count, &modelled_bf16, 1);
    count = append(count, &modelled_amx_bf16, 1);
    count = append(count, &modelled_bf16_attention, 1);
    count = append(count, modelled_floats.kernels, modelled_floats.kernel_count);
    count = append(count, modelled_blocks.kernels, BLOCK_KERNEL_COUNT);
    count = append(count, modelled_conv.kernels, CONV_KERNEL_COUNT);

    bool has_op = false;
    for (size_t i = 0; i < count; i++) {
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
    cpu->kernel_count = count;
    return cpu;
}
#else
struct device *open_modelled_cpu(const char *op, int threads)
{
    (void)op, (void)threads;
    return NULL;
}
#endif
