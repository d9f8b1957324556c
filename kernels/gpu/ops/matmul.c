#include "kernels/gpu/ops/matmul.h"

#include "base/macros.h"
#include "kernels/gpu/binding.h"
#include "kernels/gpu/gemm.h"
#include "kernels/gpu/gpu.h"

/* A thread of a pointwise product takes fewer rows than it may while that leaves a large GPU, with
 * about this many blocks at once, partly idle. */
#define BLOCKS_TO_FILL_A_GPU 1024

static void share_pointwise(struct gpu_task *task)
{
    bool a_repeats = task->operands[SLOT_IN0].first.column_stride == 0;
    task_count_units(task, a_repeats ? ~(1U << SLOT_IN0) : ALL_SLOTS);
    task->team_shift = team_shift_for(task->columns, 1, SMALL_TEAM);

    int64_t strips = task->positions * DIV_CEIL(task->columns, 1 << task->team_shift);
    int64_t bands = DIV_CEIL(task->rows, BLOCK_THREADS >> task->team_shift);
    int64_t spare = MIN(strips * bands / BLOCKS_TO_FILL_A_GPU, bands);
    task->parts = (int)MAX(MIN(spare, POINTWISE_MAX_ROWS), 1);
    task->block_count = strips * DIV_CEIL(bands, task->parts);
}

static void begin_matmul(struct gpu_task *task, const struct call *call)
{
    struct gpu_matmul_args *args = task_arguments(task);
    args->activation = call->attrs->product.activation;
    task_begin_matmul(task, call);
}

static void share_tiles(struct gpu_task *task)
{
    task->block_count =
        task->positions * DIV_CEIL(task->rows, TALL_TILE) * DIV_CEIL(task->columns, MATMUL_TILE);
}

static void describe_tiled(struct gpu_task *task, const struct call *call)
{
    begin_matmul(task, call);
    share_tiles(task);
}

enum status run_tiled_matmul(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, tiled_matmul_program(), describe_tiled, err);
}

/* K is 1, so its strides are 0, and a and b broadcast to c as they are. */
static void describe_outer_product(struct gpu_task *task, const struct call *call)
{
    begin_matmul(task, call);
    share_pointwise(task);
}

bool accepts_outer_product(const struct call *signature)
{
    const struct shape *a = &signature->in[0].shape;
    const struct shape *b = &signature->in[1].shape;
    return accepts_narrow_float(signature) &&
           (a->dims[a->rank - 1] == 1 || b->dims[b->rank - 2] == 1);
}

enum status run_outer_product(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, pointwise_matmul_program(), describe_outer_product, err);
}

static enum status launch_alone(struct stream *stream, struct gpu_program program,
                                const struct gpu_task *task, enum function activation,
                                struct error *err)
{
    struct {
        struct gpu_task task;
        struct gpu_matmul_args args;
    } whole = {*task, {activation}};
    return gpu_stream_launch(stream, &(struct task_list){program, (char *)&whole, 1}, err);
}

enum status launch_tiled_matmul(struct stream *stream, struct gpu_task *task,
                                enum function activation, struct error *err)
{
    share_tiles(task);
    return launch_alone(stream, tiled_matmul_program(), task, activation, err);
}

enum status launch_epilogue(struct stream *stream, struct gpu_task *task,
                            const struct gpu_operand *sums, enum function activation,
                            struct error *err)
{
    task->operands[SLOT_IN0] = *sums;
    task->operands[SLOT_IN1] = (struct gpu_operand){0};
    share_pointwise(task);
    return launch_alone(stream, pointwise_matmul_program(), task, activation, err);
}
