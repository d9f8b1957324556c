#include "kernels/gpu/ops/rms_norm.h"

#include "kernels/gpu/binding.h"
#include "kernels/gpu/gpu.h"

static void describe_rms_norm(struct gpu_task *task, const struct call *call)
{
    struct gpu_rms_norm_args *args = task_arguments(task);
    args->epsilon = (float)call->attrs->norm.epsilon;

    task_begin_rows(task, call, call->out[0].shape.rank - 1);
    task_join_axes(task);
    task_count_units(task, ALL_SLOTS);
    share_among_teams(task, HELD_VECTORS);
}

enum status run_rms_norm(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, rms_norm_program(), describe_rms_norm, err);
}
