#include "kernels/gpu/ops/gather.h"

#include "base/macros.h"
#include "kernels/gpu/binding.h"
#include "kernels/gpu/gpu.h"

static struct gpu_picks *picks_of(struct gpu_task *task)
{
    struct gpu_gather_args *args = task_arguments(task);
    return &args->picks;
}

static void share_gather(struct gpu_task *task)
{
    task_join_axes(task);
    if (picks_vectors(task, picks_of(task)))
        task_group_into_vectors(task);
    task->block_count = DIV_CEIL(task->positions, BLOCK_THREADS);
}

static void describe_copy(struct gpu_task *task, const struct call *call)
{
    task_begin_elements(task, call);
    share_gather(task);
}

/* The copy of one input to its place, which starts at `before` along the axis. */
static void describe_concat_part(struct gpu_task *task, const struct call *call, int input,
                                 int64_t before)
{
    const struct tensor *y = &call->out[0];
    int axis = call->attrs->axis;

    task_begin(task, call, call->in[input].shape);
    task_bind(task, SLOT_OUT, y, 0);
    task_bind(task, SLOT_IN0, &call->in[input], 0);
    task->operands[SLOT_OUT].first.data += before * stride_from_end(y, y->shape.rank - axis);
    share_gather(task);
}

/* Of y's axes, the indices have `index_axes` that start at `first_index_axis`. Those before the
 * call's axis, and those after the indices' own, are data's. */
static void describe_slices(struct gpu_task *task, const struct call *call, int first_index_axis,
                            int index_axes, int tuple_length)
{
    const struct tensor *data = &call->in[0];
    const struct tensor *indices = &call->in[1];
    int axis = call->attrs->axis;

    task_begin_elements(task, call);
    task->operands[SLOT_IN1].first.column_stride = stride_from_end(indices, 1);

    for (int i = 0; i < task->outer.rank; i++) {
        int own = i - first_index_axis;
        bool has_indices = own >= 0 && own < index_axes;
        task->operands[SLOT_IN1].strides[i] =
            has_indices ? stride_from_end(indices, indices->shape.rank - own) : 0;

        /* The trailing axes are already in line. */
        if (own < index_axes)
            task->operands[SLOT_IN0].strides[i] =
                i < axis ? stride_from_end(data, data->shape.rank - i) : 0;
    }

    for (int i = 0; i < tuple_length; i++)
        pick_axis(picks_of(task), data, axis + i);
    share_gather(task);
}

static void describe_gather(struct gpu_task *task, const struct call *call)
{
    describe_slices(task, call, call->attrs->axis, call->in[1].shape.rank, 1);
}

static void describe_gather_nd(struct gpu_task *task, const struct call *call)
{
    const struct shape *indices = &call->in[1].shape;
    describe_slices(task, call, 0, indices->rank - 1, (int)indices->dims[indices->rank - 1]);
}

static void describe_gather_elements(struct gpu_task *task, const struct call *call)
{
    task_begin_elements(task, call);
    task->operands[SLOT_IN0].strides[call->attrs->axis] = 0;
    pick_axis(picks_of(task), &call->in[0], call->attrs->axis);
    share_gather(task);
}

enum status run_gather(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, gather_program(), describe_gather, err);
}

enum status run_gather_elements(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, gather_program(), describe_gather_elements, err);
}

enum status run_gather_nd(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, gather_program(), describe_gather_nd, err);
}

enum status run_plain_copy(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, gather_program(), describe_copy, err);
}

enum status run_concat(const struct launch *launch, struct error *err)
{
    struct task_list list;
    size_t parts = launch->count * (size_t)launch->calls->in_count;
    TRY(gpu_stream_reserve(launch->stream, gather_program(), parts, &list, err));

    size_t next = 0;
    for (const struct call *call = launch->calls; call < launch->calls + launch->count; call++) {
        int64_t filled = 0;
        for (int i = 0; i < call->in_count; i++) {
            describe_concat_part(task_at(&list, next++), call, i, filled);
            filled += call->in[i].shape.dims[call->attrs->axis];
        }
    }
    return gpu_stream_launch(launch->stream, &list, err);
}
