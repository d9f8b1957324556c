#include "kernels/gpu/ops/rope.h"

#include "kernels/gpu/binding.h"
#include "kernels/gpu/gpu.h"

/* [..,P] as [..,1,P], which broadcasts over the heads. */
static void bind_angles(struct gpu_task *task, enum gpu_slot slot, struct tensor angles)
{
    int last = angles.shape.rank++;
    angles.shape.dims[last] = angles.shape.dims[last - 1];
    angles.strides[last] = angles.strides[last - 1];
    angles.shape.dims[last - 1] = 1;
    task_bind(task, slot, &angles, 1);
}

static void describe_rope(struct gpu_task *task, const struct call *call)
{
    const struct shape *y = &call->out[0].shape, *angles = &call->in[1].shape;
    task_begin(task, call, leading_axes(y, 1));
    task_bind(task, SLOT_OUT, &call->out[0], 1);
    task_bind(task, SLOT_IN0, &call->in[0], 1);
    bind_angles(task, SLOT_IN1, call->in[1]);
    bind_angles(task, SLOT_IN2, call->in[2]);
    task_join_axes(task);

    int64_t head_size = y->dims[y->rank - 1];
    int64_t pairs = angles->dims[angles->rank - 1];
    task->has_vectors = head_size % ROPE_WIDTH == 0 && pairs % ROPE_WIDTH == 0;
    for (int slot = SLOT_OUT; slot <= SLOT_IN2; slot++)
        task->has_vectors &= has_rows_of_vectors(task, slot);

    int width = task->has_vectors ? ROPE_WIDTH : 1;
    struct gpu_rope_args *args = task_arguments(task);
    *args = (struct gpu_rope_args){pairs / width, call->attrs->rope.is_interleaved};
    task->columns = head_size / width;
    share_among_teams(task, 2);
}

enum status run_rope(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, rope_program(), describe_rope, err);
}
