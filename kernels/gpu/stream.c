/* stream.c: copies and launches, and the memory that a stream keeps for them.
 *
 * That memory grows to what the stream's batches need, and after that nothing here allocates or
 * waits. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "kernels/gpu/blas.h"
#include "kernels/gpu/gpu.h"

/* A full ring doubles up to this size. From then on it wraps around. */
#define RING_GROWTH_LIMIT (16 * MIB)
#define RING_LEAST_CAPACITY (64 * KIB)

enum status gpu_stream_create(struct device *device, struct stream **out, struct error *err)
{
    TRY(gpu_select(device, err));

    struct gpu_stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return fail_no_memory(err);
    stream->base.device = device;

    gpu_result result = GPU(StreamCreateWithFlags)(&stream->handle, GPU(StreamNonBlocking));
    if (result == GPU(Success))
        *out = &stream->base;
    else
        free(stream);
    return gpu_check(device, "creating a stream", result, err);
}

static void ring_fini(struct task_ring *ring, struct device *device)
{
    if (ring->on_host)
        device->ops->memory_destroy(device, MEMORY_STAGING, ring->on_host);
    if (ring->on_device)
        device->ops->memory_destroy(device, MEMORY_DEVICE, ring->on_device);
    *ring = (struct task_ring){0};
}

enum status task_ring_resize(struct task_ring *ring, struct device *device, size_t capacity,
                             struct error *err)
{
    ring_fini(ring, device);

    void *memory;
    TRY(device->ops->memory_create(device, MEMORY_STAGING, capacity, &memory, err));
    ring->on_host = memory;
    TRY(device->ops->memory_create(device, MEMORY_DEVICE, capacity, &memory, err));
    ring->on_device = memory;
    ring->capacity = capacity;
    return ST_OK;
}

void gpu_stream_drop_scratch(struct stream *stream)
{
    struct gpu_stream *own = gpu_stream_of(stream);
    if (own->scratch)
        stream->device->ops->memory_destroy(stream->device, MEMORY_DEVICE, own->scratch);
    own->scratch = NULL;
    own->scratch_bytes = 0;
    own->moves++;
}

static gpu_result synchronize(struct stream *stream)
{
    gpu_result result = GPU(SetDevice)(gpu_device_of(stream->device)->index);
    return result == GPU(Success) ? GPU(StreamSynchronize)(gpu_stream_of(stream)->handle) : result;
}

static void count_as_idle(struct gpu_stream *stream)
{
    if (stream->is_busy)
        atomic_fetch_add(&gpu_device_of(stream->base.device)->bursts_ended, 1);
    stream->is_busy = false;
}

void gpu_stream_destroy(struct stream *stream)
{
    struct gpu_stream *own = gpu_stream_of(stream);
    synchronize(stream);
    count_as_idle(own);
    if (own->blas)
        blas_destroy(own->blas);
    GPU(StreamDestroy)(own->handle);

    ring_fini(&own->ring, stream->device);
    ring_fini(&own->recorder.lists, stream->device);
    gpu_stream_drop_scratch(stream);
    free(own);
}

enum status gpu_stream_use(struct stream *stream, struct error *err)
{
    struct gpu_stream *own = gpu_stream_of(stream);
    if (!own->is_busy)
        atomic_fetch_add(&gpu_device_of(stream->device)->bursts_begun, 1);
    own->is_busy = true;
    return gpu_select(stream->device, err);
}

enum status gpu_stream_require_direct(struct stream *stream, const char *action, struct error *err)
{
    if (gpu_stream_of(stream)->recorder.mode == MODE_DIRECT)
        return ST_OK;
    return fail(err, ST_UNAVAILABLE, "%s cannot be recorded", action);
}

enum status gpu_stream_copy(struct stream *stream, enum copy_direction direction, void *to,
                            const void *from, size_t size_bytes, struct error *err)
{
    if (size_bytes == 0)
        return ST_OK;

    TRY(gpu_stream_use(stream, err));
    gpu_result result = GPU(MemcpyAsync)(to, from, size_bytes,
                                         direction == COPY_TO_DEVICE ? GPU(MemcpyHostToDevice)
                                                                     : GPU(MemcpyDeviceToHost),
                                         gpu_stream_of(stream)->handle);
    return gpu_check(stream->device, "copying", result, err);
}

enum status gpu_stream_wait(struct stream *stream, struct error *err)
{
    struct gpu_stream *own = gpu_stream_of(stream);
    TRY(gpu_stream_require_direct(stream, "growing a stream's memory", err));
    if (atomic_load(&stream->device->is_lost))
        return fail(err, ST_UNAVAILABLE, "%s is lost", stream->device->name);

    /* Each release of a runtime has new errors that no work survives. Only those come back. */
    gpu_result result = synchronize(stream);
    if (result != GPU(Success) && synchronize(stream) != GPU(Success))
        atomic_store(&stream->device->is_lost, true);
    TRY(gpu_check(stream->device, "running a stream", result, err));

    count_as_idle(own);
    own->ring.used = 0;
    return ST_OK;
}

enum status gpu_stream_scratch(struct stream *stream, size_t size_bytes, char **out,
                               struct error *err)
{
    struct gpu_stream *own = gpu_stream_of(stream);
    if (size_bytes > own->scratch_bytes) {
        TRY(gpu_stream_wait(stream, err));
        gpu_stream_drop_scratch(stream);

        /* With room to spare, so that slowly growing batches do not each come here. */
        size_t spacious_bytes = size_bytes + size_bytes / 4;
        void *memory;
        TRY(stream->device->ops->memory_create(stream->device, MEMORY_DEVICE, spacious_bytes,
                                               &memory, err));
        own->scratch = memory;
        own->scratch_bytes = spacious_bytes;
    }
    *out = own->scratch;
    return ST_OK;
}

enum status gpu_stream_reserve(struct stream *stream, struct gpu_program program, size_t count,
                               struct task_list *out, struct error *err)
{
    struct task_ring *ring = &gpu_stream_of(stream)->ring;
    size_t size_bytes = count * program.task_bytes;
    if (size_bytes > ring->capacity - ring->used) {
        TRY(gpu_stream_wait(stream, err));

        size_t doubled = MIN(MAX(2 * ring->capacity, RING_LEAST_CAPACITY), RING_GROWTH_LIMIT);
        size_t capacity = MAX(doubled, size_bytes);
        if (capacity > ring->capacity)
            TRY(task_ring_resize(ring, stream->device, capacity, err));
    }
    *out = (struct task_list){program, memset(ring->on_host + ring->used, 0, size_bytes), count};
    return ST_OK;
}

enum status gpu_stream_start(struct stream *stream, struct gpu_program program, int64_t blocks,
                             struct gpu_work *work, struct error *err)
{
    TRY(gpu_stream_use(stream, err));
    work->task_bytes = program.task_bytes;
    gpu_result result = GPU(LaunchKernel)(program.entry, (dim3){(unsigned)blocks, 1, 1},
                                          (dim3){BLOCK_THREADS, 1, 1}, (void *[]){work}, 0,
                                          gpu_stream_of(stream)->handle);
    return gpu_check(stream->device, "launching a kernel", result, err);
}

/* A task goes with its launch, and so needs no memory that outlasts it. */
static enum status launch_one_by_one(struct stream *stream, const struct task_list *list,
                                     struct error *err)
{
    for (size_t i = 0; i < list->count; i++) {
        struct gpu_task *task = task_at(list, i);
        struct gpu_work work = {.count = 1};
        task->first_block = 0;
        memcpy(work.only, task, list->program.task_bytes);
        if (task->block_count > 0)
            TRY(gpu_stream_start(stream, list->program, task->block_count, &work, err));
    }
    return ST_OK;
}

enum status gpu_stream_launch(struct stream *stream, const struct task_list *list,
                              struct error *err)
{
    int64_t blocks = 0;
    for (size_t i = 0; i < list->count; i++) {
        task_at(list, i)->first_block = blocks;
        blocks += task_at(list, i)->block_count;
    }
    if (blocks == 0)
        return ST_OK;
    if (blocks > GPU_MAX_BLOCKS)
        return fail(err, ST_TOO_LARGE, "%s: a step needs %" PRId64 " blocks; the most is %" PRId64,
                    stream->device->name, blocks, GPU_MAX_BLOCKS);

    struct gpu_stream *own = gpu_stream_of(stream);
    if (own->recorder.is_step_live)
        return gpu_launch_live(stream, list, blocks, err);
    if (list->count == 1 || own->recorder.mode == MODE_RECORDING)
        return launch_one_by_one(stream, list, err);

    char *on_device = own->ring.on_device + own->ring.used;
    own->ring.used += task_list_bytes(list);
    TRY(gpu_stream_copy(stream, COPY_TO_DEVICE, on_device, list->bytes, task_list_bytes(list),
                        err));
    return gpu_stream_start(stream, list->program, blocks,
                            &(struct gpu_work){.count = (int64_t)list->count, .list = on_device},
                            err);
}

enum status gpu_run_tasks(const struct launch *launch, struct gpu_program program,
                          describe_function *describe, struct error *err)
{
    struct task_list list;
    TRY(gpu_stream_reserve(launch->stream, program, launch->count, &list, err));

    for (size_t i = 0; i < launch->count; i++)
        describe(task_at(&list, i), &launch->calls[i]);
    return gpu_stream_launch(launch->stream, &list, err);
}
