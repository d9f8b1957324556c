/* gpu.h: a GPU and its streams, as the files of the module see them. */
#pragma once

#include "kernels/gpu/task.h"
#include "kernels/gpu/vendor.h"
#include "kernels/module.h"

/* The bits of `features`. */
#define GPU_HAS_BLAS 1U /* the vendor's BLAS works on this device */
#define GPU_HAS_MMA 2U  /* NVIDIA's tensor cores may be used */

/* "cuda" or "rocm", from that back end's own folder. */
extern const char gpu_back_end[];

struct gpu_device {
    struct device base;
    int index;
    log_function *log;
};

/* Lists of tasks are written on the host and copied to the same place on the device. An entry is
 * reused only after the stream has been waited for. */
struct task_ring {
    struct gpu_task *on_host, *on_device;
    size_t capacity, used;
};

struct gpu_stream {
    struct stream base;
    gpu_stream_handle handle;
    struct blas *blas; /* made on first use */
    struct task_ring ring;
    void *scratch;
    size_t scratch_bytes;
};

static inline struct gpu_device *gpu_device_of(struct device *device)
{
    return (struct gpu_device *)device;
}

static inline struct gpu_stream *gpu_stream_of(struct stream *stream)
{
    return (struct gpu_stream *)stream;
}

/* device.c */

/* The runtime's result as a status, with `action` in its message. Running out of memory and losing
 * the device are ST_UNAVAILABLE. */
MUST_CHECK enum status gpu_check(struct device *device, const char *action, gpu_result result,
                                 struct error *err);

/* The runtime has a current device for each thread, and any thread may call us. */
MUST_CHECK enum status gpu_select(struct device *device, struct error *err);

/* stream.c */

MUST_CHECK enum status gpu_stream_create(struct device *device, struct stream **out,
                                         struct error *err);
void gpu_stream_destroy(struct stream *stream);
MUST_CHECK enum status gpu_stream_copy(struct stream *stream, enum copy_direction direction,
                                       void *to, const void *from, size_t size_bytes,
                                       struct error *err);
MUST_CHECK enum status gpu_stream_wait(struct stream *stream, struct error *err);

/* Device memory for one step's own use. The stream's next step may overwrite it. */
MUST_CHECK enum status gpu_stream_scratch(struct stream *stream, size_t size_bytes, char **out,
                                          struct error *err);

/* Room for the list of the next launch. */
MUST_CHECK enum status gpu_stream_reserve(struct stream *stream, size_t count,
                                          struct gpu_task **out, struct error *err);

/* Enqueues one launch. Several tasks must be in the room just reserved; one may be anywhere. */
MUST_CHECK enum status gpu_stream_launch(struct stream *stream, enum gpu_program program,
                                         struct gpu_task *tasks, size_t count, struct error *err);

/* table.c */

extern const struct kernel gpu_kernels[];
extern const size_t gpu_kernel_count;
