#include "kernels/gpu/ops/softmax.h"

#include "base/macros.h"
#include "kernels/gpu/binding.h"
#include "kernels/gpu/gpu.h"

/* A team needs a member for each element of a loose end. */
static bool can_have_loose_ends(const struct gpu_task *task)
{
    const struct gpu_operand *x = &task->operands[SLOT_IN0], *y = &task->operands[SLOT_OUT];
    uint64_t bits = (uintptr_t)x->first.data - (uintptr_t)y->first.data;
    for (int axis = 0; axis < task->outer.rank; axis++)
        bits |= (uint64_t)(x->strides[axis] - y->strides[axis]);

    int width = vector_width(task);
    return bits % VECTOR_BYTES == 0 && x->first.column_stride == x->first.element_bytes &&
           y->first.column_stride == y->first.element_bytes &&
           1 << team_shift_for(task->columns, HELD_VECTORS * width, BLOCK_THREADS) >= width;
}

static void describe_softmax(struct gpu_task *task, struct gpu_softmax_args *args,
                             const struct call *call)
{
    task_begin_rows(task, call, call->attrs->axis);
    task_join_axes(task);
    task_count_units(task, ALL_SLOTS);

    int held = task->has_vectors ? HELD_VECTORS : HELD_ELEMENTS;
    args->has_loose_ends = !task->has_vectors && can_have_loose_ends(task);
    if (args->has_loose_ends)
        held = HELD_VECTORS * vector_width(task);

    int64_t chunks = DIV_CEIL(task->columns, (int64_t)held * BLOCK_THREADS);
    share_among_teams(task, held);
    task->parts = (int)MIN(chunks, SOFTMAX_MAX_PARTS);
    task->block_count *= task->parts;
}

static int64_t summary_count(const struct gpu_task *task)
{
    return task->parts > 1 ? task->block_count : 0;
}

/* Zeroed words, through which the blocks that share a row exchange their summaries. */
static enum status prepare_summaries(const struct launch *launch, uint64_t **out, struct error *err)
{
    int64_t count = 0;
    for (size_t i = 0; i < launch->count; i++) {
        struct gpu_task task;
        describe_softmax(&task, &(struct gpu_softmax_args){0}, &launch->calls[i]);
        count += summary_count(&task);
    }
    if (count == 0)
        return ST_OK;

    char *scratch;
    TRY(gpu_stream_scratch(launch->stream, (size_t)count * sizeof **out, &scratch, err));
    *out = (uint64_t *)scratch;
    struct gpu_task task = {
        .block_count = DIV_CEIL(count, BLOCK_ELEMENTS), .positions = count, .scratch = scratch};
    return gpu_stream_launch(launch->stream,
                             &(struct task_list){clear_summaries_program(), (char *)&task, 1}, err);
}

enum status run_softmax(const struct launch *launch, struct error *err)
{
    uint64_t *summaries = NULL;
    TRY(prepare_summaries(launch, &summaries, err));

    struct task_list list;
    TRY(gpu_stream_reserve(launch->stream, softmax_program(), launch->count, &list, err));
    for (size_t i = 0; i < launch->count; i++) {
        struct gpu_task *task = task_at(&list, i);
        describe_softmax(task, task_arguments(task), &launch->calls[i]);
        task->scratch = summaries;
        if (summaries)
            summaries += summary_count(task);
    }
    return gpu_stream_launch(launch->stream, &list, err);
}
