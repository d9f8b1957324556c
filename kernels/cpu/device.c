/* device.c: the CPU as a device. Its streams run work as it is enqueued, and share one pool.
 *
 * It lists the kernels of every instruction set in the build, and its features say which can run.
 * TENSORD_CPU_ISA names the best one to use, for tests and benchmarks. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/cpu_count.h"
#include "base/memory.h"
#include "base/pool.h"
#include "kernels/cpu/stream.h"

#define ISA_VARIABLE "TENSORD_CPU_ISA"

/* Products reach their full speed well before this, and more only delays the batch's replies. */
#define BATCH_TOKENS_PER_THREAD 512

/* Best first. */
static const struct isa *const isas[] = {
#ifdef __x86_64__
    &isa_vnni,
    &isa_avx512,
    &isa_avx2,
#elif defined(__aarch64__)
    &isa_neon,
#endif
    &isa_portable,
};

struct cpu {
    struct device device;
    struct pool *pool;
    int threads;
    struct kernel kernels[COUNT_OF(isas) * ISA_KERNEL_COUNT];
};

_Static_assert(COUNT_OF(isas) * ISA_KERNEL_COUNT <= 64, "each needs a bit of disabled_kernels");

static void cpu_close(struct device *device)
{
    struct cpu *cpu = CONTAINER_OF(device, struct cpu, device);
    pool_destroy(cpu->pool);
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
    struct cpu *cpu = CONTAINER_OF(device, struct cpu, device);
    struct cpu_stream *stream = malloc(sizeof *stream);
    char *scratch = aligned_alloc(CACHE_LINE_BYTES, (size_t)cpu->threads * SCRATCH_BYTES);
    if (!stream || !scratch) {
        free(stream);
        free(scratch);
        return fail_no_memory(err);
    }

    *stream = (struct cpu_stream){{device}, cpu->pool, cpu->threads, scratch};
    *out = &stream->stream;
    return ST_OK;
}

static void stream_destroy(struct stream *stream)
{
    struct cpu_stream *own = CONTAINER_OF(stream, struct cpu_stream, stream);
    free(own->scratch);
    free(own);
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
    .stream_destroy = stream_destroy,
    .copy = copy,
    .stream_wait = stream_wait,
};

/* The compiler's tests also ask whether the system saves the registers. Clang has none for F16C. */
static unsigned detect_features(void)
{
#ifdef __x86_64__
    unsigned words[4] = {0};
    __get_cpuid(1, &words[0], &words[1], &words[2], &words[3]);
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !(words[2] & bit_F16C))
        return 0;

    bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    if (!has_avx512)
        return CPU_AVX2;
    return CPU_AVX2 | CPU_AVX512 | (__builtin_cpu_supports("avx512vnni") ? CPU_VNNI : 0);
#elif defined(__aarch64__)
    return CPU_NEON;
#else
    return 0;
#endif
}

static enum status choose_isa(const struct isa **out, struct error *err)
{
    const char *wanted = getenv(ISA_VARIABLE);
    unsigned features = detect_features();
    error_set(err, "%s is \"%s\", but this processor has only:", ISA_VARIABLE,
              wanted ? wanted : "");

    for (size_t i = 0; i < COUNT_OF(isas); i++) {
        if (isas[i]->needs & ~features)
            continue;
        if (!wanted || strcmp(wanted, isas[i]->name) == 0) {
            *out = isas[i];
            return ST_OK;
        }
        error_append(err, " %s", isas[i]->name);
    }
    return ST_INVALID;
}

enum status cpu_open(int threads, struct device **out, struct error *err)
{
    const struct isa *isa;
    TRY(choose_isa(&isa, err));

    struct cpu *cpu = malloc(sizeof *cpu);
    if (!cpu)
        return fail_no_memory(err);

    cpu->threads = threads > 0 ? threads : cpu_count();
    enum status status = pool_create(cpu->threads, &cpu->pool, err);
    if (status != ST_OK) {
        free(cpu);
        return status;
    }

    size_t kernel_count = 0;
    for (size_t i = 0; i < COUNT_OF(isas); i++)
        for (size_t j = 0; j < ISA_KERNEL_COUNT && isas[i]->kernels[j].op; j++)
            cpu->kernels[kernel_count++] = isas[i]->kernels[j];

    cpu->device = (struct device){
        .ops = &cpu_ops,
        .name = "cpu",
        .is_host = true,
        .stream_count = 1,
        .batch_tokens = (int64_t)BATCH_TOKENS_PER_THREAD * cpu->threads,
        .kernels = cpu->kernels,
        .kernel_count = kernel_count,
        .features = isa->needs,
    };
    snprintf(cpu->device.description, sizeof cpu->device.description, "CPU (%s, %d thread%s)",
             isa->name, cpu->threads, cpu->threads == 1 ? "" : "s");

    *out = &cpu->device;
    return ST_OK;
}
