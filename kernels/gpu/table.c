/* table.c: the GPU's kernels. Each of our own is one launch of one program, for all its calls. */
#include "base/macros.h"
#include "kernels/gpu/blas.h"
#include "kernels/gpu/describe.h"
#include "kernels/gpu/gpu.h"

static enum status run_tasks(const struct launch *launch, enum gpu_program program,
                             describe_function *describe, struct error *err)
{
    struct gpu_task *tasks;
    TRY(gpu_stream_reserve(launch->stream, launch->count, &tasks, err));

    for (size_t i = 0; i < launch->count; i++)
        describe(&tasks[i], &launch->calls[i]);
    return gpu_stream_launch(launch->stream, program, tasks, launch->count, err);
}

static enum status run_concat(const struct launch *launch, struct error *err)
{
    struct gpu_task *tasks;
    TRY(gpu_stream_reserve(launch->stream, launch->count * MAX_INPUTS, &tasks, err));

    size_t count = 0;
    for (const struct call *call = launch->calls; call < launch->calls + launch->count; call++)
        for (int i = 0; i < MAX_INPUTS && tensor_is_present(&call->in[i]); i++)
            describe_concat_part(&tasks[count++], call, i);
    return gpu_stream_launch(launch->stream, PROGRAM_ELEMENTWISE, tasks, count, err);
}

static enum status run_attention(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_ATTENTION, describe_attention, err);
}

static enum status run_chain(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_CHAIN, describe_elementwise, err);
}

static enum status run_conv_transpose(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_TILED_CONV, describe_conv_transpose, err);
}

static enum status run_cumsum(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_CUMSUM, describe_cumsum, err);
}

static enum status run_depthwise_conv(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_DEPTHWISE_CONV, describe_depthwise_conv, err);
}

static enum status run_elementwise(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_ELEMENTWISE, describe_elementwise, err);
}

static enum status run_gather(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_GATHER, describe_gather, err);
}

static enum status run_gather_elements(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_GATHER, describe_gather_elements, err);
}

static enum status run_gather_nd(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_GATHER, describe_gather_nd, err);
}

static enum status run_layer_norm(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_LAYER_NORM, describe_layer_norm, err);
}

static enum status run_outer_product(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_POINTWISE_PRODUCT, describe_outer_product, err);
}

static enum status run_pool(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_POOL, describe_pool, err);
}

static enum status run_range(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_RANGE, describe_elementwise, err);
}

static enum status run_reduce(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_REDUCE, describe_reduce, err);
}

static enum status run_softmax(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_SOFTMAX, describe_softmax, err);
}

static enum status run_tiled_conv(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_TILED_CONV, describe_conv, err);
}

static enum status run_tiled_product(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_TILED_PRODUCT, describe_product, err);
}

/* These kernels compute in f32, so FP64 is left to the CPU. */
static bool accepts_narrow_float(const struct call *signature)
{
    return dtype_is_float(signature->in[0].dtype) && signature->in[0].dtype != DT_F64;
}

static bool accepts_outer_product(const struct call *signature)
{
    const struct shape *a = &signature->in[0].shape;
    const struct shape *b = &signature->in[1].shape;
    return accepts_narrow_float(signature) &&
           (a->dims[a->rank - 1] == 1 || b->dims[b->rank - 2] == 1);
}

static bool accepts_depthwise(const struct call *signature)
{
    const struct shape *w = &signature->in[1].shape;
    return accepts_narrow_float(signature) && w->dims[w->rank - 2] == 1;
}

/* A thread visits every tap, those in the padding too, so a vast window is left to the CPU. */
static bool accepts_pool(const struct call *signature)
{
    double taps = 1;
    for (int i = 0; i < signature->in[0].shape.rank - 2; i++)
        taps *= signature->attrs->pool.window.axes[i].taps;
    return accepts_narrow_float(signature) && taps <= WINDOW_MAX_SIZE;
}

const struct kernel gpu_kernels[] = {
    {"matmul", "outer", .accepts = accepts_outer_product, .run = run_outer_product},
    {"matmul", "blas", GPU_HAS_BLAS, accepts_narrow_float, .run = run_blas_product},
    {"matmul", "tiled", .accepts = accepts_narrow_float, .run = run_tiled_product},
    {"linear", "blas", GPU_HAS_BLAS, accepts_narrow_float, .run = run_blas_product},
    {"linear", "tiled", .accepts = accepts_narrow_float, .run = run_tiled_product},
    {"conv", "depthwise", .accepts = accepts_depthwise, .run = run_depthwise_conv},
    {"conv", "tiled", .accepts = accepts_narrow_float, .run = run_tiled_conv},
    {"conv_transpose", "tiled", .accepts = accepts_narrow_float, .run = run_conv_transpose},
    {"pool", "strided", .accepts = accepts_pool, .run = run_pool},
    {"attention", "tiled", .accepts = accepts_narrow_float, .run = run_attention},
    {"softmax", "rows", .accepts = accepts_narrow_float, .run = run_softmax},
    {"layer_norm", "rows", .accepts = accepts_narrow_float, .run = run_layer_norm},
    {"reduce", "rows", .run = run_reduce},
    {"cumsum", "rows", .run = run_cumsum},
    {"elementwise", "strided", .run = run_elementwise},
    {"chain", "strided", .accepts = accepts_narrow_float, .run = run_chain},
    {"concat", "strided", .run = run_concat},
    {"range", "strided", .run = run_range},
    {"gather", "strided", .run = run_gather},
    {"gather_elements", "strided", .run = run_gather_elements},
    {"gather_nd", "strided", .run = run_gather_nd},
};
const size_t gpu_kernel_count = COUNT_OF(gpu_kernels);
