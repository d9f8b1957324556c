/* describe.c: describe.h's ops on elements and on rows. */
#include "kernels/gpu/describe.h"

#include "base/macros.h"
#include "kernels/gpu/binding.h"

/* A thread of reduce folds about so many units before its team folds theirs. */
#define REDUCED_UNITS 8

/* In longer rows, sums in f32 could break the error bound. */
#define REDUCE_MAX_VECTORS 65536

static void task_pick_axis(struct gpu_task *task, const struct tensor *tensor, int axis)
{
    task->picked.dims[task->picked.rank] = tensor->shape.dims[axis];
    task->picked_strides[task->picked.rank++] = stride_from_end(tensor, tensor->shape.rank - axis);
}

static void share_among_threads(struct gpu_task *task)
{
    task_join_axes(task);
    task->block_count = DIV_CEIL(task->positions, BLOCK_ELEMENTS);
}

static void share_among_teams(struct gpu_task *task, int units_per_thread)
{
    task->team_shift = team_shift_for(task->columns, units_per_thread, BLOCK_THREADS);
    task->block_count = DIV_CEIL(task->positions, BLOCK_THREADS >> task->team_shift);
}

/* Whether positions can be vectors along the last axis. The slots whose bits are set must be dense
 * along it. The others may instead repeat one element. */
static bool has_positions_in_vectors(const struct gpu_task *task, unsigned dense_slots)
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

static void group_into_vectors(struct gpu_task *task)
{
    int last = task->outer.rank - 1;
    int width = vector_width(task);
    task->has_vectors = true;
    task_set_size(task, last, task->outer.dims[last] / width);
    task->positions /= width;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        task->operands[slot].strides[last] *= width;
}

/* Whether a vector of the output comes from whole vectors of input 0, wherever it is picked. */
static bool picks_vectors(const struct gpu_task *task)
{
    for (int axis = 0; axis < task->picked.rank; axis++)
        if (task->picked_strides[axis] % VECTOR_BYTES != 0)
            return false;
    return has_positions_in_vectors(task, 1U << SLOT_OUT | 1U << SLOT_IN0) &&
           task->operands[SLOT_IN1].strides[task->outer.rank - 1] == 0;
}

static void share_gather(struct gpu_task *task)
{
    task_join_axes(task);
    if (picks_vectors(task))
        group_into_vectors(task);
    task->block_count = DIV_CEIL(task->positions, BLOCK_THREADS);
}

/* An input's column stride says whether its vector is dense, or repeats one element. */
static void share_chain(struct gpu_task *task)
{
    task_join_axes(task);
    if (has_positions_in_vectors(task, 1U << SLOT_OUT)) {
        for (struct gpu_operand *in = &task->operands[SLOT_IN0]; in <= &task->operands[SLOT_IN3];
             in++)
            in->first.column_stride = in->strides[task->outer.rank - 1];
        group_into_vectors(task);
    }
    task->block_count = DIV_CEIL(task->positions, BLOCK_THREADS);
}

static void begin_elements(struct gpu_task *task, const struct call *call)
{
    task_begin(task, call, call->out[0].shape);
    task_bind_call(task, call, 0);
}

void describe_chain(struct gpu_task *task, const struct call *call)
{
    begin_elements(task, call);
    const struct chain_attrs *chain = &call->attrs->chain;
    for (int step = 0; step < chain->length; step++) {
        int results[] = {chain->code[step].a - CHAIN_RESULT, chain->code[step].b - CHAIN_RESULT};
        for (size_t i = 0; i < COUNT_OF(results); i++)
            if (results[i] >= 0 && results[i] < step - 2)
                task->lasting_results |= 1U << results[i];
    }
    share_chain(task);
}

struct chain_attrs chain_of_one(enum function function)
{
    return (struct chain_attrs){.code = {{(uint8_t)function, CHAIN_INPUT, CHAIN_INPUT + 1}},
                                .length = 1};
}

void describe_function_as_chain(struct gpu_task *task, const struct call *call)
{
    begin_elements(task, call);
    task->attrs.chain = chain_of_one(call->attrs->function);
    share_chain(task);
}

/* Gives the slots of the operands that do not just repeat one element along it. */
static unsigned take_last_axis_as_row(struct gpu_task *task)
{
    task->columns = 1;
    if (task->outer.rank == 0)
        return ALL_SLOTS;

    int last = --task->outer.rank;
    task->columns = task->outer.dims[last];
    task->positions /= task->columns;

    unsigned moving = 0;
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        task->operands[slot].first.column_stride = task->operands[slot].strides[last];
        moving |= (unsigned)(task->operands[slot].strides[last] != 0) << slot;
    }
    return moving;
}

/* A row too long for a team has a block for each chunk. */
static void share_in_chunks(struct gpu_task *task, int units_per_thread)
{
    share_among_teams(task, units_per_thread);
    task->parts = (int)DIV_CEIL(task->columns, (int64_t)units_per_thread * BLOCK_THREADS);
    task->block_count *= task->parts;
}

void describe_formula(struct gpu_task *task, const struct call *call,
                      const struct formula_match *match)
{
    task_begin(task, call, call->out[0].shape);
    task_bind(task, SLOT_OUT, &call->out[0], 0);
    for (int i = 0; i < CHAIN_MAX_INPUTS && match->inputs[i] >= 0; i++)
        task_bind(task, SLOT_IN0 + i, &call->in[match->inputs[i]], 0);
    task_join_axes(task);
    task_count_units(task, take_last_axis_as_row(task));

    task->formula = match->formula;
    share_in_chunks(task, FORMULA_UNITS / (match->formula < FORMULA_TRIPLE_SUM ? 2 : 4));
}

void describe_cast(struct gpu_task *task, const struct call *call)
{
    begin_elements(task, call);
    task_join_axes(task);
    take_last_axis_as_row(task);

    task->has_vectors = task->columns % CAST_WIDTH == 0 && has_rows_of_vectors(task, SLOT_OUT) &&
                        has_rows_of_vectors(task, SLOT_IN0);
    if (task->has_vectors)
        task->columns /= CAST_WIDTH;
    share_in_chunks(task, HELD_VECTORS);
}

void describe_copy(struct gpu_task *task, const struct call *call)
{
    begin_elements(task, call);
    share_gather(task);
}

void describe_elementwise(struct gpu_task *task, const struct call *call)
{
    begin_elements(task, call);
    share_among_threads(task);
}

void describe_concat_part(struct gpu_task *task, const struct call *call, int input, int64_t before)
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

    begin_elements(task, call);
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
        task_pick_axis(task, data, axis + i);
    share_gather(task);
}

void describe_gather(struct gpu_task *task, const struct call *call)
{
    describe_slices(task, call, call->attrs->axis, call->in[1].shape.rank, 1);
}

void describe_gather_nd(struct gpu_task *task, const struct call *call)
{
    const struct shape *indices = &call->in[1].shape;
    describe_slices(task, call, 0, indices->rank - 1, (int)indices->dims[indices->rank - 1]);
}

void describe_gather_elements(struct gpu_task *task, const struct call *call)
{
    begin_elements(task, call);
    task->operands[SLOT_IN0].strides[call->attrs->axis] = 0;
    task_pick_axis(task, &call->in[0], call->attrs->axis);
    share_gather(task);
}

/* A position is a row along the axis. */
static void begin_rows(struct gpu_task *task, const struct call *call, int axis)
{
    struct shape outer = call->out[0].shape;
    outer.dims[axis] = 1;
    task_begin(task, call, outer);
    task_bind_call(task, call, 0);

    task->columns = call->out[0].shape.dims[axis];
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        task->operands[slot].first.column_stride = task->operands[slot].strides[axis];
}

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

void describe_softmax(struct gpu_task *task, const struct call *call)
{
    begin_rows(task, call, call->attrs->axis);
    task_join_axes(task);
    task_count_units(task, ALL_SLOTS);

    int held = task->has_vectors ? HELD_VECTORS : HELD_ELEMENTS;
    task->has_loose_ends = !task->has_vectors && can_have_loose_ends(task);
    if (task->has_loose_ends)
        held = HELD_VECTORS * vector_width(task);

    int64_t chunks = DIV_CEIL(task->columns, (int64_t)held * BLOCK_THREADS);
    share_among_teams(task, held);
    task->parts = (int)MIN(chunks, SOFTMAX_MAX_PARTS);
    task->block_count *= task->parts;
}

static void share_norm(struct gpu_task *task, bool may_use_vectors)
{
    task_join_axes(task);
    if (may_use_vectors &&
        task->columns <= (int64_t)HELD_VECTORS * BLOCK_THREADS * vector_width(task))
        task_count_units(task, ~(1U << SLOT_INDICES));
    share_among_teams(task, HELD_VECTORS);
}

void describe_layer_norm(struct gpu_task *task, const struct call *call)
{
    begin_rows(task, call, call->out[0].shape.rank - 1);
    share_norm(task, true);
}

/* Absent, if the matrix has no such row. */
static struct tensor row_of_matrix(const struct tensor *matrix, int64_t row)
{
    if (row >= matrix->shape.dims[0])
        return (struct tensor){0};

    struct tensor result = *matrix;
    result.data = (char *)matrix->data + row * stride_from_end(matrix, 2);
    result.shape.dims[0] = 1;
    return result;
}

/* As the layer_norm of the table's first row, from which the device moves on to the picked one. */
void describe_embedding(struct gpu_task *task, const struct call *call)
{
    const struct tensor *table = &call->in[0], *affine = &call->in[3];
    struct tensor in[] = {row_of_matrix(table, 0), row_of_matrix(affine, 0),
                          row_of_matrix(affine, 1), call->in[2]};
    struct call norm = *call;
    norm.in = in;
    norm.in_count = COUNT_OF(in);
    begin_rows(task, &norm, call->out[0].shape.rank - 1);

    struct tensor indices = call->in[1];
    indices.shape.dims[indices.shape.rank++] = 1;
    task_bind(task, SLOT_INDICES, &indices, 0);
    task_pick_axis(task, table, 0);
    share_norm(task, task->picked_strides[0] % VECTOR_BYTES == 0);
}

void describe_cumsum(struct gpu_task *task, const struct call *call)
{
    begin_rows(task, call, call->attrs->cumsum.axis);
    share_among_threads(task);
}

/* As task_join_axes() does for positions. One axis is always left. */
static void join_picked_axes(struct gpu_task *task)
{
    struct shape *picked = &task->picked;
    int64_t *strides = task->picked_strides;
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
static void try_to_reduce_vectors(struct gpu_task *task)
{
    const struct gpu_operand *x = &task->operands[SLOT_IN0];
    if (x->first.kind != CLASS_FLOAT || x->first.dtype == DT_F64 || task->picked.rank > 1 ||
        task->attrs.reduce.kind == REDUCE_PRODUCT || task->columns == 0)
        return;

    int width = vector_width(task);
    if (task->picked_strides[0] != x->first.element_bytes) {
        if (task->columns <= REDUCE_MAX_VECTORS && picks_vectors(task))
            group_into_vectors(task);
    } else if (task->columns % width == 0 && task->columns / width <= REDUCE_MAX_VECTORS &&
               is_aligned(x, task->outer.rank)) {
        task->has_vectors = true;
        task->columns /= width;
        task->picked_strides[0] = VECTOR_BYTES;
    }
}

void describe_reduce(struct gpu_task *task, const struct call *call)
{
    begin_elements(task, call);
    for (int axis = 0; axis < call->in[0].shape.rank; axis++)
        if (call->attrs->reduce.axes >> axis & 1)
            task_pick_axis(task, &call->in[0], axis);

    task->columns = shape_elements(&task->picked);
    task_join_axes(task);
    join_picked_axes(task);
    try_to_reduce_vectors(task);
    share_among_teams(task, REDUCED_UNITS);
}
