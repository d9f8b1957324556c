/* device.c: the module's entry point, and a GPU's memory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "kernels/gpu/blas.h"
#include "kernels/gpu/gpu.h"
#include "kernels/gpu/ops/softmax.h"
#include "kernels/gpu/profiler.h"

/* One stream computes while the other copies, or waits for the host. */
#define STREAM_COUNT 2

/* An estimate, not a measurement: 256 rows of product tiles are two for each of an H100's 132
 * multiprocessors. */
#define BATCH_TOKENS 16384

static bool is_fatal(gpu_result result)
{
    static const gpu_result fatal[] = {GPU_FATAL_ERRORS};
    for (size_t i = 0; i < COUNT_OF(fatal); i++)
        if (result == fatal[i])
            return true;
    return false;
}

enum status gpu_check(struct device *device, const char *action, gpu_result result,
                      struct error *err)
{
    if (result == GPU(Success))
        return ST_OK;

    /* The runtime would keep it for whoever asks next, such as a plugin. */
    GPU(GetLastError)();

    if (is_fatal(result))
        atomic_store(&device->is_lost, true);

    const char *reason = GPU(GetErrorString)(result);
    if (atomic_load(&device->is_lost))
        return fail(err, ST_UNAVAILABLE, "%s is lost: %s: %s", device->name, action, reason);
    return fail(err, result == GPU_OUT_OF_MEMORY ? ST_UNAVAILABLE : ST_INTERNAL, "%s: %s: %s",
                device->name, action, reason);
}

enum status gpu_select(struct device *device, struct error *err)
{
    if (atomic_load(&device->is_lost))
        return fail(err, ST_UNAVAILABLE, "%s is lost", device->name);
    return gpu_check(device, "selecting the device", GPU(SetDevice)(gpu_device_of(device)->index),
                     err);
}

/* With unified addressing, pinned memory has the same address on the device. */
static enum status memory_create(struct device *device, enum memory_kind kind, size_t size_bytes,
                                 void **out, struct error *err)
{
    TRY(gpu_select(device, err));

    /* For 0 bytes the runtime would give NULL. */
    size_bytes += size_bytes == 0;
    if (kind == MEMORY_STAGING)
        return gpu_check(device, "pinning host memory", gpu_pinned_alloc(out, size_bytes), err);
    return gpu_check(device, "allocating memory", GPU(Malloc)(out, size_bytes), err);
}

static void memory_destroy(struct device *device, enum memory_kind kind, void *memory)
{
    GPU(SetDevice)(gpu_device_of(device)->index);
    if (kind == MEMORY_STAGING)
        gpu_pinned_free(memory);
    else
        GPU(Free)(memory);
}

static bool memory_usage(struct device *device, uint64_t *used_bytes, uint64_t *total_bytes)
{
    struct error err;
    size_t free_bytes;
    size_t all_bytes;
    if (gpu_select(device, &err) != ST_OK)
        return false;

    gpu_result result = GPU(MemGetInfo)(&free_bytes, &all_bytes);
    if (gpu_check(device, "measuring memory", result, &err) != ST_OK)
        return false;

    *used_bytes = all_bytes - free_bytes;
    *total_bytes = all_bytes;
    return true;
}

static enum status stream_lend(struct stream *stream, void **handle, struct error *err)
{
    *handle = gpu_stream_of(stream)->handle;
    return gpu_stream_use(stream, err);
}

static void gpu_close(struct device *device)
{
    profiler_destroy(gpu_device_of(device)->profiler);
    free(device->disabled_kernels);
    free(gpu_device_of(device));
}

static const struct device_ops gpu_ops = {
    .close = gpu_close,
    .memory_create = memory_create,
    .memory_destroy = memory_destroy,
    .memory_usage = memory_usage,
    .stream_create = gpu_stream_create,
    .stream_destroy = gpu_stream_destroy,
    .copy = gpu_stream_copy,
    .stream_wait = gpu_stream_wait,
    .stream_lend = stream_lend,
    .replay = &gpu_replay_ops,
};

static unsigned find_features(const gpu_properties *properties, enum gpu_kernel_choice choice)
{
    if (choice == GPU_KERNELS_PORTABLE)
        return 0;

    unsigned features = 0;
    struct blas *blas = blas_create(NULL);
    if (blas) {
        features |= GPU_HAS_BLAS;
        blas_destroy(blas);
    }

    bool has_tensor_cores = strcmp(gpu_back_end, "cuda") == 0 && properties->warpSize == 32;
    if (has_tensor_cores && choice == GPU_KERNELS_UNTRIED)
        features |= GPU_HAS_MMA;
    return features;
}

static enum status examine(struct gpu_device *gpu, const struct gpu_options *options,
                           struct error *err)
{
    struct device *device = &gpu->base;
    TRY(gpu_select(device, err));

    gpu_properties properties;
    TRY(gpu_check(device, "reading its properties",
                  GPU(GetDeviceProperties)(&properties, gpu->index), err));
    snprintf(device->description, sizeof device->description, "%.56s (architecture %d.%d)",
             properties.name, properties.major, properties.minor);
    if (properties.warpSize % SMALL_TEAM != 0 || BLOCK_THREADS % properties.warpSize != 0)
        return fail(err, ST_UNSUPPORTED,
                    "%s has waves of %d lanes; expected a power of two from %d to %d",
                    device->description, properties.warpSize, SMALL_TEAM, BLOCK_THREADS);

    struct GPU(FuncAttributes) attributes;
    gpu_result result = GPU(FuncGetAttributes)(&attributes, softmax_program().entry);
    if (gpu_check(device, "loading a kernel", result, err) != ST_OK)
        return fail(err, ST_UNSUPPORTED, "this build's kernels do not load on %s: %s",
                    device->description, GPU(GetErrorString)(result));

    device->features = find_features(&properties, options->kernels);
    if (!(device->features & GPU_HAS_BLAS) && options->kernels != GPU_KERNELS_PORTABLE)
        gpu->log(LOG_LEVEL_DEBUG, "%s has no BLAS that starts", device->name);
    return ST_OK;
}

static enum status gpu_open(int index, const struct gpu_options *options, log_function *log,
                            struct device **out, struct error *err)
{
    struct gpu_device *gpu = malloc(sizeof *gpu);
    if (!gpu)
        return fail_no_memory(err);

    *gpu = (struct gpu_device){
        .base = {.ops = &gpu_ops,
                 .stream_count = STREAM_COUNT,
                 .batch_tokens = BATCH_TOKENS,
                 .kernels = gpu_kernels,
                 .kernel_count = gpu_kernel_count},
        .index = index,
        .log = log,
    };
    snprintf(gpu->base.name, sizeof gpu->base.name, "%s:%d", gpu_back_end, index);

    enum status status = examine(gpu, options, err);
    if (status != ST_OK) {
        free(gpu);
        return status;
    }

    if (gpu->base.features & GPU_HAS_BLAS && options->cache_folder && *options->cache_folder)
        gpu->profiler = profiler_create(gpu, options->cache_folder);
    *out = &gpu->base;
    return ST_OK;
}

static enum status gpu_count(int *count, struct error *err)
{
    gpu_result result = GPU(GetDeviceCount)(count);
    if (result == GPU(ErrorNoDevice))
        *count = 0;
    else if (result != GPU(Success))
        return fail(err, ST_UNSUPPORTED, "%s", GPU(GetErrorString)(result));
    return ST_OK;
}

const struct device_module tensord_device_module_v2 = {.count = gpu_count, .open = gpu_open};
