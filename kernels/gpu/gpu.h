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
    struct profiler *profiler; /* may be NULL */

    /* So that the profiler can keep out of the way: how often a stream has been given work while it
     * was idle, and how often one has then been waited for. */
    atomic_uint_fast64_t bursts_begun, bursts_ended;
};

/* The tasks of one launch, each with its arguments. */
struct task_list {
    struct gpu_program program;
    char *bytes;
    size_t count;
};

static inline struct gpu_task *task_at(const struct task_list *list, size_t index)
{
    return (struct gpu_task *)(list->bytes + index * list->program.task_bytes);
}

static inline size_t task_list_bytes(const struct task_list *list)
{
    return list->count * list->program.task_bytes;
}

/* Lists of tasks are written on the host and copied to the same place on the device. Bytes are
 * reused only after the stream has been waited for. */
struct task_ring {
    char *on_host, *on_device;
    size_t capacity, used; /* in bytes */
};

enum stream_mode {
    MODE_DIRECT,
    MODE_RECORDING,
    MODE_REPLAYING,
};

/* What a stream keeps for replay.c. */
struct recorder {
    enum stream_mode mode;
    bool is_step_live;
    struct recording *draft;           /* while recording */
    const struct recording *recording; /* the one being replayed, or the draft's earlier one */
    size_t steps, launches;            /* the live ones, since the beginning */

    struct task_ring lists; /* the `struct gpu_live` of each live launch, and then their tasks */
    size_t wanted_capacity; /* of `lists` */
};

struct gpu_stream {
    struct stream base;
    gpu_stream_handle handle;
    bool is_busy;
    struct blas *blas; /* made on first use */
    struct task_ring ring;
    void *scratch;
    size_t scratch_bytes;

    struct recorder recorder;
    uint64_t moves;       /* how often the scratch memory or the recorder's lists have moved */
    bool awaits_profiler; /* a product was enqueued for which it may yet find a better way */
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

/* Before enqueueing: selects the device, and counts the stream as busy until it is waited for. */
MUST_CHECK enum status gpu_stream_use(struct stream *stream, struct error *err);

/* Fails if the stream is recording. For what a recording cannot hold: waits and allocations. */
MUST_CHECK enum status gpu_stream_require_direct(struct stream *stream, const char *action,
                                                 struct error *err);

/* Device memory for one step's own use. The stream's next step may overwrite it. */
MUST_CHECK enum status gpu_stream_scratch(struct stream *stream, size_t size_bytes, char **out,
                                          struct error *err);

/* Gives that memory back. The stream must be idle. */
void gpu_stream_drop_scratch(struct stream *stream);

/* Zeroed room for the list of the next launch. */
MUST_CHECK enum status gpu_stream_reserve(struct stream *stream, struct gpu_program program,
                                          size_t count, struct task_list *out, struct error *err);

/* Enqueues one launch. Several tasks must be in the room just reserved; one may be anywhere. */
MUST_CHECK enum status gpu_stream_launch(struct stream *stream, const struct task_list *list,
                                         struct error *err);

/* Fills in a task and its arguments, but for `first_block`. */
typedef void describe_function(struct gpu_task *task, const struct call *call);

/* All that most kernels do: one launch, with a task for each call. */
MUST_CHECK enum status gpu_run_tasks(const struct launch *launch, struct gpu_program program,
                                     describe_function *describe, struct error *err);

/* The runtime's launch. */
MUST_CHECK enum status gpu_stream_start(struct stream *stream, struct gpu_program program,
                                        int64_t blocks, struct gpu_work *work, struct error *err);

/* Replaces the ring's memory. After a failure its capacity is 0, and it is still to be finished. */
MUST_CHECK enum status task_ring_resize(struct task_ring *ring, struct device *device,
                                        size_t capacity, struct error *err);

/* replay.c */

extern const struct replay_ops gpu_replay_ops;

/* gpu_stream_launch() in a live step, once the tasks have their blocks. */
MUST_CHECK enum status gpu_launch_live(struct stream *stream, const struct task_list *list,
                                       int64_t blocks, struct error *err);

/* Ends the stream's capture, and makes what it holds ready to launch. `out` may be NULL. */
gpu_result gpu_end_capture(gpu_stream_handle stream, GPU(GraphExec_t) * out);

/* table.c */

/* Most programs compute in f32, so FP64 is left to the CPU. The second asks of input 0. */
bool is_narrow_float(enum dtype dtype);
bool accepts_narrow_float(const struct call *signature);

extern const struct kernel gpu_kernels[];
extern const size_t gpu_kernel_count;
