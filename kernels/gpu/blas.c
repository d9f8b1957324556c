/* blas.c: matmul and linear through the vendor's library.
 *
 * The library adds the bias where it can. Every activation is a pass of our own: cuBLASLt's GELU is
 * the tanh form, and its ReLU is not promised to pass NaN on. Sums that such a pass will read stay
 * in f32, since rounding them to 16 bits first would break the error bounds. */
#include "kernels/gpu/blas.h"

#include "kernels/gpu/describe.h"
#include "kernels/gpu/gpu.h"

/* Dense f32 matrices of the output's shape. */
static struct gpu_operand wide_sums(const struct gpu_task *task, char *memory)
{
    int64_t row_bytes = task->columns * (int64_t)sizeof(float);
    return (struct gpu_operand){
        .first = {memory, row_bytes, sizeof(float), DT_F32, CLASS_FLOAT, sizeof(float)},
        .strides = {task->rows * row_bytes},
    };
}

/* ST_UNSUPPORTED if the library cannot run it. */
static enum status multiply(struct stream *stream, struct gpu_task *task, struct error *err)
{
    struct gpu_operand sums = task->operands[SLOT_OUT];
    struct gemm gemm;
    if (!gemm_from_task(&gemm, task, &sums))
        return ST_UNSUPPORTED;

    struct gpu_operand *bias = &task->operands[SLOT_IN2];
    bool lacks_bias = bias->first.dtype != DT_NONE && !gemm.bias;
    bool has_epilogue = lacks_bias || task->attrs.product.activation != FN_COPY;
    bool widens = has_epilogue && sums.first.dtype != DT_F32;

    size_t wide_count = widens ? (size_t)(task->positions * task->rows * task->columns) : 0;
    char *scratch;
    TRY(gpu_stream_scratch(stream, BLAS_WORKSPACE_BYTES + wide_count * sizeof(float), &scratch,
                           err));
    if (widens) {
        sums = wide_sums(task, scratch + BLAS_WORKSPACE_BYTES);
        if (!gemm_from_task(&gemm, task, &sums))
            return ST_UNSUPPORTED;
    }

    TRY(gpu_select(stream->device, err));
    TRY(blas_multiply(gpu_device_of(stream->device)->blas, &gemm, scratch,
                      gpu_stream_of(stream)->handle, err));
    if (!has_epilogue)
        return ST_OK;

    if (gemm.bias)
        *bias = (struct gpu_operand){0};
    describe_epilogue(task, &sums);
    return gpu_stream_launch(stream, PROGRAM_POINTWISE_PRODUCT, task, 1, err);
}

enum status run_blas_product(const struct launch *launch, struct error *err)
{
    for (size_t i = 0; i < launch->count; i++) {
        struct gpu_task task;
        describe_product(&task, &launch->calls[i]);

        enum status status = multiply(launch->stream, &task, err);
        if (status == ST_UNSUPPORTED)
            status = gpu_stream_launch(launch->stream, PROGRAM_TILED_PRODUCT, &task, 1, err);
        TRY(status);
    }
    return ST_OK;
}
