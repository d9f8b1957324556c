/* stopwatch.c: the products are timed as a graph, since a small one takes less time to run than to
 * launch. The stream never counts as busy: it is what waits for the others. */
#include "kernels/gpu/stopwatch.h"

#include "base/macros.h"

#define ALIGNMENT_BYTES ((size_t)256)

/* A request that arrives meanwhile shares the GPU with one sample. So a sample repeats a product
 * only while that stays under this much arithmetic. */
#define SAMPLE_FLOPS 5e10
#define MOST_REPEATS 16

#define SAMPLES 2

/* Repeated, it is a small normal number in every float type. */
#define FILL_BYTE 0x2c

void stopwatch_rest(struct stopwatch *watch)
{
    struct error err;
    if (watch->stream && gpu_stream_wait(watch->stream, &err) == ST_OK)
        gpu_stream_drop_scratch(watch->stream);
}

void stopwatch_fini(struct stopwatch *watch)
{
    if (watch->stream)
        gpu_stream_destroy(watch->stream);
    if (watch->start)
        GPU(EventDestroy)(watch->start);
    if (watch->end)
        GPU(EventDestroy)(watch->end);
}

static enum status acquire(struct stopwatch *watch, struct error *err)
{
    if (!watch->stream)
        TRY(gpu_stream_create(watch->device, &watch->stream, err));
    if (!watch->start)
        TRY(gpu_check(watch->device, "creating an event", GPU(EventCreate)(&watch->start), err));
    if (!watch->end)
        TRY(gpu_check(watch->device, "creating an event", GPU(EventCreate)(&watch->end), err));

    struct gpu_stream *stream = gpu_stream_of(watch->stream);
    if (!stream->blas)
        stream->blas = blas_create(stream->handle);
    return stream->blas ? ST_OK : fail(err, ST_UNAVAILABLE, "cannot start the BLAS");
}

static size_t matrix_bytes(const struct gemm_matrix *matrix)
{
    return ROUND_UP((size_t)(matrix->leading * matrix->columns) * dtype_size(matrix->dtype),
                    ALIGNMENT_BYTES);
}

/* Batches come first: this never takes more than a small part of the memory that is left. */
static enum status take_memory(struct stopwatch *watch, size_t size_bytes, struct error *err)
{
    uint64_t used_bytes;
    uint64_t total_bytes;
    if (!watch->device->ops->memory_usage(watch->device, &used_bytes, &total_bytes) ||
        size_bytes > (total_bytes - used_bytes) / 8)
        return fail(err, ST_UNAVAILABLE, "too little memory is free");
    return gpu_stream_scratch(watch->stream, size_bytes, &watch->workspace, err);
}

enum status stopwatch_prepare(struct stopwatch *watch, const struct matmul_key *key,
                              struct blas_algorithm *candidates, size_t *count, struct error *err)
{
    struct gemm *gemm = &watch->gemm;
    *gemm = matmul_key_gemm(key);
    size_t input_bytes = matrix_bytes(&gemm->a) + matrix_bytes(&gemm->b);
    size_t bias_bytes = ROUND_UP((size_t)key->m * sizeof(float), ALIGNMENT_BYTES);
    TRY(acquire(watch, err));
    TRY(take_memory(watch, BLAS_WORKSPACE_BYTES + input_bytes + bias_bytes + matrix_bytes(&gemm->d),
                    err));

    char *inputs = watch->workspace + BLAS_WORKSPACE_BYTES;
    gemm->a.data = inputs;
    gemm->b.data = inputs + matrix_bytes(&gemm->a);
    gemm->bias = key->has_bias ? inputs + input_bytes : NULL;
    gemm->d.data = inputs + input_bytes + bias_bytes;

    struct gpu_stream *stream = gpu_stream_of(watch->stream);
    *count = blas_candidates(stream->blas, gemm, candidates, *count);
    return gpu_check(watch->device, "filling memory",
                     GPU(MemsetAsync)(inputs, FILL_BYTE, input_bytes + bias_bytes, stream->handle),
                     err);
}

static enum status capture(struct stopwatch *watch, const struct blas_algorithm *algorithm,
                           GPU(GraphExec_t) * graph, struct error *err)
{
    const struct gemm *gemm = &watch->gemm;
    struct gpu_stream *stream = gpu_stream_of(watch->stream);
    TRY(gpu_check(watch->device, "beginning a capture",
                  GPU(StreamBeginCapture)(stream->handle, GPU(StreamCaptureModeThreadLocal)), err));

    double flops = 2.0 * (double)gemm->d.rows * (double)gemm->d.columns * (double)gemm->b.rows;
    int repeats = (int)MIN(1 + SAMPLE_FLOPS / (2 * flops), MOST_REPEATS);
    enum status status = ST_OK;
    for (int i = 0; i < repeats && status == ST_OK; i++)
        status = blas_multiply(stream->blas, gemm, algorithm, watch->workspace, err);

    gpu_result result = gpu_end_capture(stream->handle, status == ST_OK ? graph : NULL);
    TRY(status);
    return gpu_check(watch->device, "ending a capture", result, err);
}

/* Runs the graph twice. The first run warms the caches, and keeps the GPU at work while the host
 * launches the second: on an idle GPU the events would time that launch too. */
static enum status sample(struct stopwatch *watch, GPU(GraphExec_t) graph, float *ms,
                          struct error *err)
{
    struct device *device = watch->device;
    gpu_stream_handle stream = gpu_stream_of(watch->stream)->handle;
    TRY(gpu_check(device, "timing", GPU(GraphLaunch)(graph, stream), err));
    TRY(gpu_check(device, "timing", GPU(EventRecord)(watch->start, stream), err));
    TRY(gpu_check(device, "timing", GPU(GraphLaunch)(graph, stream), err));
    TRY(gpu_check(device, "timing", GPU(EventRecord)(watch->end, stream), err));
    TRY(gpu_stream_wait(watch->stream, err));
    return gpu_check(device, "timing", GPU(EventElapsedTime)(ms, watch->start, watch->end), err);
}

enum status stopwatch_time(struct stopwatch *watch, const struct blas_algorithm *algorithm,
                           float *ms, struct error *err)
{
    GPU(GraphExec_t) graph;
    TRY(capture(watch, algorithm, &graph, err));

    enum status status = sample(watch, graph, ms, err);
    for (int i = 1; i < SAMPLES && status == ST_OK; i++) {
        float again = *ms;
        status = sample(watch, graph, &again, err);
        *ms = MIN(*ms, again);
    }

    GPU(GraphExecDestroy)(graph);
    return status;
}
