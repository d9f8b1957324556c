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
    if (call->attrs)
        task->attrs = *call->attrs;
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
