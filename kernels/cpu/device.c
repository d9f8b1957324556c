/* device.c: the CPU as a device. Its streams run work as it is enqueued, and share one pool.
 *
 * It lists the kernels of every instruction set in the build. Its features say which can run. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cpu_count.h"
#include "base/memory.h"
#include "kernels/cpu/blocks/block_isa.h"
#include "kernels/cpu/conv/conv_isa.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/low_precision/bf16_attention.h"
#include "kernels/cpu/low_precision/int8_isa.h"
#include "kernels/cpu/spread.h"
#include "kernels/cpu/stream.h"

/* Best first. */
static const struct isa *const isas[] = {
#ifdef __x86_64__
    &isa_avx512,
    &isa_avx2,
#elif defined(__aarch64__)
    &isa_neon,
#endif
    &isa_portable,
};

static const struct int8_isa *const dot_sets[] = {
#ifdef __x86_64__
    &int8_isa_amx,      &int8_isa_vnni, &int8_isa_avx512, &int8_isa_avx2,
#elif defined(__aarch64__)
    &int8_isa_dotprod,
    &int8_isa_neon,
#endif
    &int8_isa_portable,
};

static const struct block_isa *const block_sets[] = {
#ifdef __x86_64__
    &block_isa_vnni,
    &block_isa_avx2,
#elif defined(__aarch64__)
    &block_isa_dotprod,
    &block_isa_neon,
#endif
    &block_isa_portable,
};

static const struct conv_isa *const conv_sets[] = {
#ifdef __x86_64__
    &conv_isa_avx512,
    &conv_isa_avx2,
#elif defined(__aarch64__)
    &conv_isa_neon,
#endif
    &conv_isa_portable,
};

struct cpu {
    struct device device;
    struct cores cores;
    struct kernel kernels[];
};

static void cpu_close(struct device *device)
{
    struct cpu *cpu = CONTAINER_OF(device, struct cpu, device);
    cores_fini(&cpu->cores);
    free(device->disabled_kernels);
    free(cpu);
}

static enum status memory_create(struct device *device, enum memory_kind kind, size_t size_bytes,
                                 void **out, struct error *err)
{
    (void)device, (void)kind;
    *out = memory_alloc(size_bytes);
    return *out ? ST_OK : fail_no_memory(err);
}

static void memory_destroy(struct device *device, enum memory_kind kind, void *memory)
{
    (void)device, (void)kind;
    free(memory);
}

/* The second number in statm is the resident pages. */
static bool memory_usage(struct device *device, uint64_t *used_bytes, uint64_t *total_bytes)
{
    (void)device;
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return false;

    char line[256];
    const char *resident = fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    fclose(file);
    if (!resident)
        return false;

    uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
    *used_bytes = strtoull(resident, NULL, 10) * page_bytes;
    *total_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * page_bytes;
    return true;
}

static enum status stream_create(struct device *device, struct stream **out, struct error *err)
{
    return cpu_stream_create(device, &CONTAINER_OF(device, struct cpu, device)->cores, out, err);
}

static enum status copy(struct stream *stream, enum copy_direction direction, void *to,
                        const void *from, size_t size_bytes, struct error *err)
{
    (void)stream, (void)direction, (void)err;
    if (size_bytes > 0)
        memcpy(to, from, size_bytes);
    return ST_OK;
}

static enum status stream_wait(struct stream *stream, struct error *err)
{
    (void)stream, (void)err;
    return ST_OK;
}

static const struct device_ops cpu_ops = {
    .close = cpu_close,
    .memory_create = memory_create,
    .memory_destroy = memory_destroy,
    .memory_usage = memory_usage,
    .stream_create = stream_create,
    .stream_destroy = cpu_stream_destroy,
    .stream_hold = cpu_stream_hold,
    .stream_release = cpu_stream_release,
    .copy = copy,
    .stream_wait = stream_wait,
};

const struct isa *cpu_isa(const struct device *cpu)
{
    size_t i = 0;
    while (i < COUNT_OF(isas) - 1 && isas[i]->needs & ~cpu->features)
        i++;
    return isas[i];
}

static size_t append(struct kernel *table, size_t count, const struct kernel *rows,
                     size_t row_count)
{
    if (table)
        memcpy(table + count, rows, row_count * sizeof *rows);
    return count + row_count;
}

/* Returns how many kernels there are. `table` may be NULL. */
static size_t list_kernels(struct kernel *table, unsigned features)
{
    size_t count = 0;
    (void)features;
#ifdef __x86_64__
    count = append(table, count, &amx_bf16_linear, 1);
    count = append(table, count, &bf16_linear, 1);
    count = append(table, count, &bf16_attention_kernel, 1);
    if (!(features & CPU_AVX512))
        count = append(table, count, &avx2_7bit_linear, 1);
#endif
    for (size_t i = 0; i < COUNT_OF(dot_sets); i++)
        count = append(table, count, dot_sets[i]->kernels, dot_sets[i]->kernel_count);
    for (size_t i = 0; i < COUNT_OF(conv_sets); i++)
        count = append(table, count, conv_sets[i]->kernels, CONV_KERNEL_COUNT);
    for (size_t i = 0; i < COUNT_OF(isas); i++)
        count = append(table, count, isas[i]->kernels, isas[i]->kernel_count);
    for (size_t i = 0; i < COUNT_OF(block_sets); i++)
        count = append(table, count, block_sets[i]->kernels, BLOCK_KERNEL_COUNT);
    count = append(table, count, &bucketize_kernel, 1);
    count = append(table, count, &tree_ensemble_kernel, 1);
    count = append(table, count, &squared_distances_kernel, 1);
    count = append(table, count, &block_gather_kernel, 1);
    count = append(table, count, spread_kernels, SPREAD_KERNEL_COUNT);
    count = append(table, count, &dft_kernel, 1);
    count = append(table, count, &embedding_kernel, 1);
    count = append(table, count, &embedding_bag_kernel, 1);
    count = append(table, count, &relative_attention_kernel, 1);
    count = append(table, count, &suppress_boxes_kernel, 1);
    count = append(table, count, &widening_gather_kernel, 1);
    return count;
}

enum status cpu_open(int threads, struct device **out, struct error *err)
{
    struct cpu_level level;
    TRY(cpu_choose_level(&level, err));

    struct cpu *cpu =
        malloc(sizeof *cpu + list_kernels(NULL, level.features) * sizeof *cpu->kernels);
    if (!cpu)
        return fail_no_memory(err);

    threads = threads > 0 ? threads : cpu_count();
    enum status status = cores_init(&cpu->cores, threads, err);
    if (status != ST_OK) {
        free(cpu);
        return status;
    }

    cpu->device = (struct device){
        .ops = &cpu_ops,
        .name = "cpu",
        .is_host = true,
        .stream_count = cpu->cores.stream_count,
        .batch_tokens = cpu->cores.batch_tokens,
        .kernels = cpu->kernels,
        .kernel_count = list_kernels(cpu->kernels, level.features),
        .features = level.features,
    };
    snprintf(cpu->device.description, sizeof cpu->device.description, "CPU (%s, %d thread%s)",
             level.name, threads, threads == 1 ? "" : "s");

    *out = &cpu->device;
    return ST_OK;
}
