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
    TRY(gpu_stream_reserve(launch->stream, launch->count * (size_t)launch->calls->in_count, &tasks,
                           err));

    size_t count = 0;
    for (const struct call *call = launch->calls; call < launch->calls + launch->count; call++) {
        int64_t filled = 0;
        for (int i = 0; i < call->in_count; i++) {
            describe_concat_part(&tasks[count++], call, i, filled);
            filled += call->in[i].shape.dims[call->attrs->axis];
        }
    }
    return gpu_stream_launch(launch->stream, PROGRAM_GATHER, tasks, count, err);
}

static enum status run_attention(const struct launch *launch, bool has_mma, struct error *err)
{
    struct gpu_task *tasks;
    TRY(gpu_stream_reserve(launch->stream, launch->count, &tasks, err));
    for (size_t i = 0; i < launch->count; i++) {
        describe_attention(&tasks[i], &launch->calls[i]);
        if (MAX(tasks[i].rows, tasks[i].columns) > ATTENTION_MAX_LENGTH)
            return fail(err, ST_TOO_LARGE, "attention on a GPU takes at most %d queries or keys",
                        ATTENTION_MAX_LENGTH);
    }

    enum gpu_program program = share_attention(tasks, launch->count, has_mma);
    return gpu_stream_launch(launch->stream, program, tasks, launch->count, err);
}

static enum status run_mma_attention(const struct launch *launch, struct error *err)
{
    return run_attention(launch, true, err);
}

static enum status run_tiled_attention(const struct launch *launch, struct error *err)
{
    return run_attention(launch, false, err);
}

/* As a formula if it is one, and else interpreted. */
static enum status run_formula_or_chain(const struct launch *launch,
                                        const struct chain_attrs *chain,
                                        describe_function *describe_as_chain, struct error *err)
{
    struct formula_match match;
    if (!formula_find(&match, chain))
        return run_tasks(launch, PROGRAM_CHAIN, describe_as_chain, err);

    struct gpu_task *tasks;
    TRY(gpu_stream_reserve(launch->stream, launch->count, &tasks, err));
    for (size_t i = 0; i < launch->count; i++)
        describe_formula(&tasks[i], &launch->calls[i], &match);
    return gpu_stream_launch(launch->stream, PROGRAM_FORMULA, tasks, launch->count, err);
}

static enum status run_arithmetic(const struct launch *launch, struct error *err)
{
    struct chain_attrs chain = chain_of_one(launch->calls->attrs->function);
    return run_formula_or_chain(launch, &chain, describe_function_as_chain, err);
}

static enum status run_chain(const struct launch *launch, struct error *err)
{
    return run_formula_or_chain(launch, &launch->calls->attrs->chain, describe_chain, err);
}

static enum status run_copy(const struct launch *launch, struct error *err)
{
    if (launch->calls->in[0].dtype != launch->calls->out[0].dtype)
        return run_tasks(launch, PROGRAM_CAST, describe_cast, err);
    return run_tasks(launch, PROGRAM_GATHER, describe_copy, err);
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

static enum status run_embedding(const struct launch *launch, struct error *err)
{
    return run_tasks(launch, PROGRAM_EMBEDDING, describe_embedding, err);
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

static int64_t summary_count(const struct gpu_task *task)
{
    return task->parts > 1 ? task->block_count : 0;
}

/* Zeroed words, through which the blocks that share a row of softmax exchange their summaries. */
static enum status prepare_summaries(const struct launch *launch, uint64_t **out, struct error *err)
{
    int64_t count = 0;
    for (size_t i = 0; i < launch->count; i++) {
        struct gpu_task task;
        describe_softmax(&task, &launch->calls[i]);
        count += summary_count(&task);
    }
    if (count == 0)
        return ST_OK;

    char *scratch;
    TRY(gpu_stream_scratch(launch->stream, (size_t)count * sizeof **out, &scratch, err));
    *out = (uint64_t *)scratch;
    struct gpu_task task = {
        .block_count = DIV_CEIL(count, BLOCK_ELEMENTS), .positions = count, .summaries = *out};
    return gpu_stream_launch(launch->stream, PROGRAM_CLEAR_SUMMARIES, &task, 1, err);
}

static enum status run_softmax(const struct launch *launch, struct error *err)
{
    uint64_t *summaries = NULL;
    TRY(prepare_summaries(launch, &summaries, err));

    struct gpu_task *tasks;
    TRY(gpu_stream_reserve(launch->stream, launch->count, &tasks, err));
    for (size_t i = 0; i < launch->count; i++) {
        describe_softmax(&tasks[i], &launch->calls[i]);
        tasks[i].summaries = summaries;
        if (summaries)
            summaries += summary_count(&tasks[i]);
    }
    return gpu_stream_launch(launch->stream, PROGRAM_SOFTMAX, tasks, launch->count, err);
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
static bool is_narrow_float(enum dtype dtype)
{
    return dtype_is_float(dtype) && dtype != DT_F64;
}

static bool accepts_narrow_float(const struct call *signature)
{
    return is_narrow_float(signature->in[0].dtype);
}

static bool accepts_copy(const struct call *signature)
{
    enum dtype from = signature->in[0].dtype;
    enum dtype to = signature->out[0].dtype;
    return signature->attrs->function == FN_COPY &&
           (from == to || (is_narrow_float(from) && is_narrow_float(to)));
}

static bool accepts_arithmetic(const struct call *signature)
{
    enum dtype dtype = signature->in[0].dtype;
    return accepts_narrow_float(signature) && signature->attrs->function != FN_COPY &&
           signature->out[0].dtype == dtype &&
           (!tensor_is_present(&signature->in[1]) || signature->in[1].dtype == dtype);
}

static bool could_suit_mma(int64_t head_size)
{
    return head_size == DYNAMIC || (head_size <= MMA_MAX_HEAD_SIZE && head_size % 8 == 0);
}

/* A launch gets the tiled program after all if its heads turn out too large, or not to be whole
 * vectors. */
static bool accepts_mma(const struct call *signature)
{
    const struct tensor *q = &signature->in[0];
    return (q->dtype == DT_F16 || q->dtype == DT_BF16) && could_suit_mma(q->shape.dims[3]) &&
           could_suit_mma(signature->in[2].shape.dims[3]);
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
    {"attention", "mma", GPU_HAS_MMA, accepts_mma, .run = run_mma_attention},
    {"attention", "tiled", .accepts = accepts_narrow_float, .run = run_tiled_attention},
    {"softmax", "rows", .accepts = accepts_narrow_float, .run = run_softmax},
    {"layer_norm", "rows", .accepts = accepts_narrow_float, .run = run_layer_norm},
    {"embedding", "rows", .accepts = accepts_narrow_float, .run = run_embedding},
    {"reduce", "rows", .run = run_reduce},
    {"cumsum", "rows", .run = run_cumsum},
    {"elementwise", "copy", .accepts = accepts_copy, .run = run_copy},
    {"elementwise", "vectors", .accepts = accepts_arithmetic, .run = run_arithmetic},
    {"elementwise", "strided", .run = run_elementwise},
    {"chain", "vectors", .accepts = accepts_narrow_float, .run = run_chain},
    {"concat", "vectors", .run = run_concat},
    {"range", "strided", .run = run_range},
    {"gather", "vectors", .run = run_gather},
    {"gather_elements", "vectors", .run = run_gather_elements},
    {"gather_nd", "vectors", .run = run_gather_nd},
};
const size_t gpu_kernel_count = COUNT_OF(gpu_kernels);
