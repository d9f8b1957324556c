/* device.h: memory and in-order streams, on the CPU or on an accelerator.
 *
 * A back end moves bytes, orders work and lists its kernels; it knows no graph. Any thread may use
 * a device. A stream is used by one thread at a time. */
#pragma once

#include "kernels/kernel.h"

enum memory_kind {
    MEMORY_DEVICE,  /* what the device's kernels compute on */
    MEMORY_STAGING, /* host memory that the device reaches directly: pinned and mapped */
};

enum copy_direction {
    COPY_TO_DEVICE,
    COPY_TO_HOST,
};

struct device_ops {
    /* Once its streams, memory and kernel states are gone. */
    void (*close)(struct device *device);

    /* Aligned to a cache line at least. Out of memory is ST_UNAVAILABLE. */
    enum status (*memory_create)(struct device *device, enum memory_kind kind, size_t size_bytes,
                                 void **out, struct error *err);
    void (*memory_destroy)(struct device *device, enum memory_kind kind, void *memory);

    /* Quick: the device's memory in use, and its size. On a GPU that is anyone's use, and on the
     * CPU this process's. Optional, and false if it cannot be told. */
    bool (*memory_usage)(struct device *device, uint64_t *used_bytes, uint64_t *total_bytes);

    enum status (*stream_create)(struct device *device, struct stream **out, struct error *err);
    void (*stream_destroy)(struct stream *stream);

    /* ST_OK means "enqueued": both ranges must last until the stream has been waited for. The
     * host's side may be any memory, and is fastest as MEMORY_STAGING. */
    enum status (*copy)(struct stream *stream, enum copy_direction direction, void *to,
                        const void *from, size_t size_bytes, struct error *err);

    /* A fence: blocks until all that was enqueued is done, and reports any fault in it. */
    enum status (*stream_wait)(struct stream *stream, struct error *err);

    /* For a plugin's kernel, and only on a GPU: makes the device the calling thread's current one,
     * and gives the vendor's own handle of the stream. */
    enum status (*stream_lend)(struct stream *stream, void **handle, struct error *err);
};

/* Back ends embed these two structs in their own. */
struct device {
    const struct device_ops *ops;
    char name[16];        /* as --device spells it: "cpu", "cuda:0" */
    char description[96]; /* for people */
    bool is_host;         /* its memory is the host's, and its streams run work as it is enqueued */
    int stream_count;     /* how many streams keep it busy */
    int64_t batch_tokens; /* the batch size past which it gains nothing */

    const struct kernel *kernels; /* best first; at most 64 */
    size_t kernel_count;
    unsigned features;
    uint64_t disabled_kernels; /* bit i: kernels[i] failed its self-test */
};

struct stream {
    struct device *device;
};

/* What `struct tensor` holds in `device` for memory of this device. */
static inline const struct device *device_memory(const struct device *device)
{
    return device->is_host ? NULL : device;
}

/* Opens the CPU with `threads` compute threads, or with 0 as many as the process may use. */
MUST_CHECK enum status cpu_open(int threads, struct device **out, struct error *err);
