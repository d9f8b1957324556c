/* device.h: memory and in-order streams, on the CPU or on an accelerator.
 *
 * A back end moves bytes, orders work and lists its kernels; it knows no graph. Any thread may use
 * a device. A stream is used by one thread at a time. */
#pragma once

#include <stdatomic.h>

#include "kernels/kernel.h"

struct recording;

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

    /* Optional, around a batch. Where streams share processors, as the CPU's do, the first waits
     * for one and keeps it until the second. */
    void (*stream_hold)(struct stream *stream);
    void (*stream_release)(struct stream *stream);

    const struct replay_ops *replay; /* optional */
};

/* A recording is a run of copies and launches that one call enqueues: a CUDA or HIP graph. It
 * belongs to the stream that made it, and holds the addresses and sizes that it was made with,
 * except in live steps. Those are run again for each replay, with the calls of the moment.
 *
 * A stream must be idle at either beginning. After a failure of any of these, or of anything
 * between a beginning and its end, nothing has been enqueued, and the work can still be launched
 * directly. */
struct replay_ops {
    /* Until the end, work is recorded and not done. Live steps get at least the room that they had
     * in `earlier`, which may be NULL. */
    enum status (*record_begin)(struct stream *stream, const struct recording *earlier,
                                struct error *err);
    enum status (*record_end)(struct stream *stream, struct recording **out, struct error *err);

    /* Only the live steps are run in between. The end enqueues the whole recording. It fails if
     * they have outgrown their room, and the beginning gives ST_EXPIRED if the recording is out of
     * date. */
    enum status (*replay_begin)(struct stream *stream, const struct recording *recording,
                                struct error *err);
    enum status (*replay_end)(struct stream *stream, struct error *err);

    /* Before each step that is run between a beginning and its end. */
    void (*mark_step)(struct stream *stream, bool is_live);

    /* In place of either end. */
    void (*abandon)(struct stream *stream);

    void (*destroy)(struct stream *stream, struct recording *recording);
};

/* Back ends embed these two structs in their own. */
struct device {
    const struct device_ops *ops;
    char name[16];        /* as --device spells it: "cpu", "cuda:0" */
    char description[96]; /* for people */
    bool is_host;         /* its memory is the host's, and its streams run work as it is enqueued */
    int stream_count;     /* how many streams keep it busy */
    int64_t batch_tokens; /* the batch size past which it gains nothing */

    const struct kernel *kernels; /* best first */
    size_t kernel_count;
    unsigned features;
    bool *disabled_kernels; /* [kernel]: it failed its self-test; NULL if none did. `close` frees it
                             */

    /* Set for good by the back end, before the call that finds the device unusable returns its
     * error. Memory, streams and kernel states can still be destroyed. */
    atomic_bool is_lost;
};

struct stream {
    struct device *device;
};

/* Row counts that round up to the same number share a recording, and a choice among kernels. There
 * are eight buckets to each doubling, so less than an eighth is ever added. */
static inline int64_t row_bucket(int64_t rows)
{
    int64_t step = 1;
    while (rows / step >= 16)
        step *= 2;
    return (rows + step - 1) / step * step;
}

enum gpu_kernel_choice {
    GPU_KERNELS_BEST,
    GPU_KERNELS_PORTABLE, /* only ours that run on any GPU: no BLAS, no tensor cores */
    GPU_KERNELS_UNTRIED,  /* also those that have never run on hardware */
};

struct gpu_options {
    enum gpu_kernel_choice kernels;
    const char *cache_folder; /* for the profiler's findings; if NULL or empty, none runs */
};

/* What `struct tensor` holds in `device` for memory of this device. */
static inline const struct device *device_memory(const struct device *device)
{
    return device->is_host ? NULL : device;
}

/* Opens the CPU with `threads` compute threads, or with 0 as many as the process may use. */
MUST_CHECK enum status cpu_open(int threads, struct device **out, struct error *err);
