/* blas.c: matmul and linear through the vendor's library.
 *
 * Where the library can apply both the bias and the activation, a product is one call. Otherwise a
 * pass of our own does the rest. Sums that such a pass will read stay in f32, since rounding them
 * to 16 bits first would break the error bounds. */
#include "kernels/gpu/blas.h"

#include "kernels/gpu/gpu.h"
#include "kernels/gpu/ops/matmul.h"
#include "kernels/gpu/profiler.h"

/* Dense f32 matrices of the output's shape. */
static struct gpu_operand wide_sums(const struct gpu_task *task, char *memory)
{
    int64_t row_bytes = task->columns * (int64_t)sizeof(float);
    return (struct gpu_operand){
        .first = {memory, row_bytes, sizeof(float), DT_F32, CLASS_FLOAT, sizeof(float)},
        .strides = {task->rows * row_bytes},
    };
}

/* The library's GELU is the tanh form, with a tanh that is good for 16 bits only. Its ReLU is not
 * promised to pass NaN on. */
static bool can_fuse(enum function activation, enum dtype dtype)
{
    bool is_known = activation == FN_GELU_TANH && dtype != DT_F32;
    return activation == FN_COPY || (blas_has_epilogues && is_known);
}

/* These four return ST_UNSUPPORTED, with nothing enqueued, if the library cannot do it that way. */

static enum status state_gemm(struct gemm *gemm, const struct gpu_task *task,
                              const struct gpu_operand *sums, struct product_attrs attrs)
{
    if (!gemm_from_task(gemm, task, sums))
        return ST_UNSUPPORTED;

    gemm->allows_tf32 = attrs.precision == PRECISION_TF32 && gemm->a.dtype == DT_F32;
    if (!blas_has_epilogues)
        gemm->bias = NULL;
    return ST_OK;
}

static enum status enqueue(struct stream *stream, const struct gemm *gemm, struct error *err)
{
    struct gpu_stream *own = gpu_stream_of(stream);
    if (own->recorder.is_step_live)
        return gpu_stream_require_direct(stream, "a product for each request", err);

    char *workspace;
    TRY(gpu_stream_scratch(stream, BLAS_WORKSPACE_BYTES, &workspace, err));
    TRY(gpu_stream_use(stream, err));
    if (!own->blas) {
        TRY(gpu_stream_require_direct(stream, "starting the BLAS", err));
        own->blas = blas_create(own->handle);
    }
    if (!own->blas)
        return fail(err, ST_UNAVAILABLE, "%s: cannot start its BLAS", stream->device->name);

    struct blas_algorithm best;
    enum verdict verdict = profiler_ask(gpu_device_of(stream->device)->profiler, gemm, &best);
    own->awaits_profiler |= verdict == VERDICT_PENDING;
    return blas_multiply(own->blas, gemm, verdict == VERDICT_FOUND ? &best : NULL, workspace, err);
}

static enum status multiply_fused(struct stream *stream, const struct gpu_task *task,
                                  struct product_attrs attrs, struct error *err)
{
    struct gemm gemm;
    TRY(state_gemm(&gemm, task, &task->operands[SLOT_OUT], attrs));

    gemm.activation = attrs.activation;
    bool lacks_bias = task->operands[SLOT_IN2].first.dtype != DT_NONE && !gemm.bias;
    if (lacks_bias || !can_fuse(gemm.activation, gemm.d.dtype))
        return ST_UNSUPPORTED;
    return enqueue(stream, &gemm, err);
}

static enum status multiply_and_finish(struct stream *stream, struct gpu_task *task,
                                       struct product_attrs attrs, struct error *err)
{
    struct gpu_operand sums = task->operands[SLOT_OUT];
    struct gemm gemm;
    TRY(state_gemm(&gemm, task, &sums, attrs));

    if (sums.first.dtype != DT_F32) {
        size_t count = (size_t)(task->positions * task->rows * task->columns);
        char *scratch;
        TRY(gpu_stream_scratch(stream, BLAS_WORKSPACE_BYTES + count * sizeof(float), &scratch,
                               err));
        sums = wide_sums(task, scratch + BLAS_WORKSPACE_BYTES);
        TRY(state_gemm(&gemm, task, &sums, attrs));
    }
    TRY(enqueue(stream, &gemm, err));

    if (gemm.bias)
        task->operands[SLOT_IN2] = (struct gpu_operand){0};
    return launch_epilogue(stream, task, &sums, attrs.activation, err);
}

enum status run_blas_matmul(const struct launch *launch, struct error *err)
{
    for (size_t i = 0; i < launch->count; i++) {
        struct gpu_task task;
        struct product_attrs attrs = launch->calls[i].attrs->product;
        task_begin_matmul(&task, &launch->calls[i]);

        enum status status = multiply_fused(launch->stream, &task, attrs, err);
        if (status == ST_UNSUPPORTED)
            status = multiply_and_finish(launch->stream, &task, attrs, err);
        if (status == ST_UNSUPPORTED)
            status = launch_tiled_matmul(launch->stream, &task, attrs.activation, err);
        TRY(status);
    }
    return ST_OK;
}
