#include "kernels/gpu/ops/reduce.h"

#include "base/macros.h"
#include "kernels/gpu/binding.h"
#include "kernels/gpu/gpu.h"

/* A thread of reduce folds about so many units before its team folds theirs. */
#define REDUCED_UNITS 8

/* In longer rows, sums in f32 could break the error bound. */
#define REDUCE_MAX_VECTORS 65536

/* As task_join_axes() does for positions. One axis is always left. */
static void join_picked_axes(struct gpu_picks *picks)
{
    struct shape *picked = &picks->shape;
    int64_t *strides = picks->strides;
    int rank = 0;
    for (int axis = 0; axis < picked->rank; axis++) {
        int64_t size = picked->dims[axis];
        if (rank > 0 && size == 1)
            continue;
        if (rank > 0 && (picked->dims[rank - 1] == 1 || strides[rank - 1] == strides[axis] * size))
            size *= picked->dims[--rank];
        picked->dims[rank] = size;
        strides[rank++] = strides[axis];
    }
    if (rank == 0)
        picked->dims[rank++] = 1;
    picked->rank = rank;
}

/* A product could overflow f32 on its way to a result that does not. */
static void try_to_reduce_vectors(struct gpu_task *task, struct gpu_reduce_args *args)
{
    const struct gpu_operand *x = &task->operands[SLOT_IN0];
    if (x->first.kind != CLASS_FLOAT || x->first.dtype == DT_F64 || args->picks.shape.rank > 1 ||
        args->kind == REDUCE_PRODUCT || task->columns == 0)
        return;

    int width = vector_width(task);
    if (args->picks.strides[0] != x->first.element_bytes) {
        if (task->columns <= REDUCE_MAX_VECTORS && picks_vectors(task, &args->picks))
            task_group_into_vectors(task);
    } else if (task->columns % width == 0 && task->columns / width <= REDUCE_MAX_VECTORS &&
               is_aligned(x, task->outer.rank)) {
        task->has_vectors = true;
        task->columns /= width;
        args->picks.strides[0] = VECTOR_BYTES;
    }
}

static void describe_reduce(struct gpu_task *task, const struct call *call)
{
    struct gpu_reduce_args *args = task_arguments(task);
    args->kind = call->attrs->reduce.kind;
    task_begin_elements(task, call);
    for (int axis = 0; axis < call->in[0].shape.rank; axis++)
        if (call->attrs->reduce.axes >> axis & 1)
            pick_axis(&args->picks, &call->in[0], axis);

    task->columns = shape_elements(&args->picks.shape);
    task_join_axes(task);
    join_picked_axes(&args->picks);
    try_to_reduce_vectors(task, args);
    share_among_teams(task, REDUCED_UNITS);
}

enum status run_reduce(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, reduce_program(), describe_reduce, err);
}

bool accepts_cumsum(const struct call *signature)
{
    return !signature->attrs->cumsum.multiplies;
}

static void describe_cumsum(struct gpu_task *task, const struct call *call)
{
    struct gpu_cumsum_args *args = task_arguments(task);
    *args = (struct gpu_cumsum_args){call->attrs->cumsum.exclusive, call->attrs->cumsum.reverse};
    task_begin_rows(task, call, call->attrs->cumsum.axis);
    share_among_threads(task);
}

enum status run_cumsum(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, cumsum_program(), describe_cumsum, err);
}
