#include "kernels/gpu/binding.h"

#include "base/macros.h"

struct shape leading_axes(const struct shape *shape, int dropped)
{
    struct shape result = *shape;
    result.rank = MAX(shape->rank - dropped, 0);
    return result;
}

int64_t stride_from_end(const struct tensor *tensor, int from_end)
{
    int axis = tensor->shape.rank - from_end;
    if (axis < 0 || tensor->shape.dims[axis] == 1)
        return 0;
    return tensor->strides[axis] * (int64_t)dtype_size(tensor->dtype);
}

void task_begin(struct gpu_task *task, const struct call *call, struct shape outer)
{
    *task = (struct gpu_task){
        .outer = outer, .positions = shape_elements(&outer), .fault = call->fault};
}

void task_bind(struct gpu_task *task, enum gpu_slot slot, const struct tensor *tensor,
               int inner_axes)
{
    if (!tensor_is_present(tensor))
        return;

    struct gpu_operand *operand = &task->operands[slot];
    operand->first = (struct gpu_view){
        .data = tensor->data,
        .row_stride = inner_axes > 1 ? stride_from_end(tensor, 2) : 0,
        .column_stride = inner_axes > 0 ? stride_from_end(tensor, 1) : 0,
        .dtype = tensor->dtype,
        .kind = dtype_table[tensor->dtype].kind,
        .element_bytes = (int)dtype_size(tensor->dtype),
    };
    for (int axis = 0; axis < task->outer.rank; axis++)
        operand->strides[axis] = stride_from_end(tensor, inner_axes + task->outer.rank - axis);
}

void task_bind_call(struct gpu_task *task, const struct call *call, int inner_axes)
{
    task_bind(task, SLOT_OUT, &call->out[0], inner_axes);
    for (int i = 0; i < call->in_count; i++)
        task_bind(task, SLOT_IN0 + i, &call->in[i], inner_axes);
}

static bool axis_continues(const struct gpu_task *task, int coarse, int fine)
{
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        const int64_t *strides = task->operands[slot].strides;
        if (strides[coarse] != strides[fine] * task->outer.dims[fine])
            return false;
    }
    return true;
}

/* Granlund and Montgomery, "Division by Invariant Integers using Multiplication" (1994). */
void task_set_size(struct gpu_task *task, int axis, int64_t size)
{
    __extension__ typedef unsigned __int128 wide;
    uint64_t divisor = (uint64_t)MAX(size, 1);
    int log = divisor == 1 ? 0 : 64 - __builtin_clzll(divisor - 1);
    task->outer.dims[axis] = size;
    task->reciprocals[axis] = (uint64_t)((((wide)1 << (63 + log)) - 1) / divisor + 1);
}

void task_join_axes(struct gpu_task *task)
{
    int rank = 0;
    for (int axis = 0; axis < task->outer.rank; axis++) {
        int64_t size = task->outer.dims[axis];
        if (size == 1)
            continue;
        if (rank > 0 && axis_continues(task, rank - 1, axis))
            size *= task->outer.dims[--rank];

        task_set_size(task, rank, size);
        for (int slot = 0; slot < SLOT_COUNT; slot++)
            task->operands[slot].strides[rank] = task->operands[slot].strides[axis];
        rank++;
    }
    task->outer.rank = rank;
}

int vector_width(const struct gpu_task *task)
{
    return VECTOR_BYTES / task->operands[SLOT_OUT].first.element_bytes;
}

bool is_aligned(const struct gpu_operand *operand, int rank)
{
    uint64_t bits = (uintptr_t)operand->first.data | (uint64_t)operand->first.row_stride;
    for (int axis = 0; axis < rank; axis++)
        bits |= (uint64_t)operand->strides[axis];
    return bits % VECTOR_BYTES == 0;
}

bool has_rows_of_vectors(const struct gpu_task *task, enum gpu_slot slot)
{
    const struct gpu_operand *operand = &task->operands[slot];
    return operand->first.column_stride == operand->first.element_bytes &&
           is_aligned(operand, task->outer.rank);
}

void task_count_units(struct gpu_task *task, unsigned slots)
{
    task->has_vectors = task->columns % vector_width(task) == 0;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        task->has_vectors &= !(slots >> slot & 1) || has_rows_of_vectors(task, slot);
    if (task->has_vectors)
        task->columns /= vector_width(task);
}

int team_shift_for(int64_t units, int per_thread, int largest_team)
{
    int shift = 0;
    while (1 << shift < largest_team && per_thread << shift < units)
        shift++;
    return shift;
}

void task_begin_elements(struct gpu_task *task, const struct call *call)
{
    task_begin(task, call, call->out[0].shape);
    task_bind_call(task, call, 0);
}

void task_begin_rows(struct gpu_task *task, const struct call *call, int axis)
{
    struct shape outer = call->out[0].shape;
    outer.dims[axis] = 1;
    task_begin(task, call, outer);
    task_bind_call(task, call, 0);

    task->columns = call->out[0].shape.dims[axis];
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        task->operands[slot].first.column_stride = task->operands[slot].strides[axis];
}

bool has_positions_in_vectors(const struct gpu_task *task, unsigned dense_slots)
{
    int last = task->outer.rank - 1;
    if (last < 0 || task->outer.dims[last] % vector_width(task) != 0)
        return false;

    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        const struct gpu_operand *operand = &task->operands[slot];
        bool repeats = operand->strides[last] == 0 && !(dense_slots >> slot & 1);
        bool is_dense = operand->strides[last] * vector_width(task) == VECTOR_BYTES &&
                        operand->strides[last] == operand->first.element_bytes;
        if (!repeats && !(is_dense && is_aligned(operand, last)))
            return false;
    }
    return true;
}

void task_group_into_vectors(struct gpu_task *task)
{
    int last = task->outer.rank - 1;
    int width = vector_width(task);
    task->has_vectors = true;
    task_set_size(task, last, task->outer.dims[last] / width);
    task->positions /= width;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        task->operands[slot].strides[last] *= width;
}

void pick_axis(struct gpu_picks *picks, const struct tensor *tensor, int axis)
{
    picks->shape.dims[picks->shape.rank] = tensor->shape.dims[axis];
    picks->strides[picks->shape.rank++] = stride_from_end(tensor, tensor->shape.rank - axis);
}

bool picks_vectors(const struct gpu_task *task, const struct gpu_picks *picks)
{
    for (int axis = 0; axis < picks->shape.rank; axis++)
        if (picks->strides[axis] % VECTOR_BYTES != 0)
            return false;
    return has_positions_in_vectors(task, 1U << SLOT_OUT | 1U << SLOT_IN0) &&
           task->operands[SLOT_IN1].strides[task->outer.rank - 1] == 0;
}

void share_among_threads(struct gpu_task *task)
{
    task_join_axes(task);
    task->block_count = DIV_CEIL(task->positions, BLOCK_ELEMENTS);
}

void share_among_teams(struct gpu_task *task, int units_per_thread)
{
    task->team_shift = team_shift_for(task->columns, units_per_thread, BLOCK_THREADS);
    task->block_count = DIV_CEIL(task->positions, BLOCK_THREADS >> task->team_shift);
}
