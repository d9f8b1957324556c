/* device.c: the CPU as a device. Its streams run work as it is enqueued. */
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/memory.h"
#include "kernels/device.h"

/* Products reach their full speed well before this, and more only delays the batch's replies. */
#define BATCH_TOKENS_PER_THREAD 512

static void cpu_close(struct device *device)
{
    free(device);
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

static enum status stream_create(struct device *device, struct stream **out, struct error *err)
{
    *out = malloc(sizeof **out);
    if (!*out)
        return fail_no_memory(err);
    (*out)->device = device;
    return ST_OK;
}

static void stream_destroy(struct stream *stream)
{
    free(stream);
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
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .copy = copy,
    .stream_wait = stream_wait,
};

enum status cpu_open(int threads, struct device **out, struct error *err)
{
    *out = malloc(sizeof **out);
    if (!*out)
        return fail_no_memory(err);

    **out = (struct device){.ops = &cpu_ops,
                            .name = "cpu",
                            .description = "CPU",
                            .is_host = true,
                            .stream_count = 1,
                            .batch_tokens = (int64_t)BATCH_TOKENS_PER_THREAD * MAX(threads, 1)};
    return ST_OK;
}
