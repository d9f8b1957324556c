#include "kernels/gpu/describe.h"

#include <string.h>

#include "base/macros.h"

/* Up to this length a small team takes a row, and needs no barrier. */
#define SHORT_ROW_LIMIT 1024

static struct shape leading_axes(const struct shape *shape, int dropped)
{
    struct shape result = *shape;
    result.rank = MAX(shape->rank - dropped, 0);
    return result;
}

/* The stride in bytes of an axis counted from the end, where 1 is the last; 0 if it broadcasts. */
static int64_t stride_from_end(const struct tensor *tensor, int from_end)
{
    int axis = tensor->shape.rank - from_end;
    if (axis < 0 || tensor->shape.dims[axis] == 1)
        return 0;
    return tensor->strides[axis] * (int64_t)dtype_size(tensor->dtype);
}

static void task_begin(struct gpu_task *task, const struct call *call, struct shape outer)
{
    *task = (struct gpu_task){
        .outer = outer, .positions = shape_elements(&outer), .fault = call->fault};
    if (call->attrs)
        task->attrs = *call->attrs;
}

/* The tensor's last `inner_axes`, 0 to 2, are what it has at each position. Its others broadcast
 * to the task's outer shape. */
static void task_bind(struct gpu_task *task, enum gpu_slot slot, const struct tensor *tensor,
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

static void task_bind_call(struct gpu_task *task, const struct call *call, int inner_axes)
{
    task_bind(task, SLOT_OUT, &call->out[0], inner_axes);
    for (int i = 0; i < MAX_INPUTS; i++)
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

/* Each outer axis costs the device a division, so those that every operand walks as one are joined.
 * Positions keep their numbers. */
static void task_join_axes(struct gpu_task *task)
{
    int rank = 0;
    for (int axis = 0; axis < task->outer.rank; axis++) {
        int64_t size = task->outer.dims[axis];
        if (size == 1)
            continue;
        if (rank > 0 && axis_continues(task, rank - 1, axis))
            size *= task->outer.dims[--rank];

        task->outer.dims[rank] = size;
        for (int slot = 0; slot < SLOT_COUNT; slot++)
            task->operands[slot].strides[rank] = task->operands[slot].strides[axis];
        rank++;
    }
    task->outer.rank = rank;
}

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

static void share_among_teams(struct gpu_task *task)
{
    task_join_axes(task);
    task->team_size = task->columns <= SHORT_ROW_LIMIT ? SMALL_TEAM : BLOCK_THREADS;
    task->block_count = DIV_CEIL(task->positions, BLOCK_THREADS / task->team_size);
}

void describe_elementwise(struct gpu_task *task, const struct call *call)
{
    task_begin(task, call, call->out[0].shape);
    task_bind_call(task, call, 0);
    share_among_threads(task);
}

void describe_concat_part(struct gpu_task *task, const struct call *call, int input)
{
    const struct tensor *y = &call->out[0];
    int axis = call->attrs->axis;
    int64_t before = 0;
    for (int i = 0; i < input; i++)
        before += call->in[i].shape.dims[axis];

    task_begin(task, call, call->in[input].shape);
    task->attrs.function = FN_COPY;
    task_bind(task, SLOT_OUT, y, 0);
    task_bind(task, SLOT_IN0, &call->in[input], 0);
    task->operands[SLOT_OUT].first.data += before * stride_from_end(y, y->shape.rank - axis);
    share_among_threads(task);
}

/* Of y's axes, the indices have `index_axes` that start at `first_index_axis`. Those before the
 * call's axis, and those after the indices' own, are data's. */
static void describe_slices(struct gpu_task *task, const struct call *call, int first_index_axis,
                            int index_axes, int tuple_length)
{
    const struct tensor *data = &call->in[0];
    const struct tensor *indices = &call->in[1];
    int axis = call->attrs->axis;

    task_begin(task, call, call->out[0].shape);
    task_bind_call(task, call, 0);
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
    share_among_threads(task);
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
    task_begin(task, call, call->out[0].shape);
    task_bind_call(task, call, 0);
    task->operands[SLOT_IN0].strides[call->attrs->axis] = 0;
    task_pick_axis(task, &call->in[0], call->attrs->axis);
    share_among_threads(task);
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

void describe_softmax(struct gpu_task *task, const struct call *call)
{
    begin_rows(task, call, call->attrs->axis);
    share_among_teams(task);
}

void describe_layer_norm(struct gpu_task *task, const struct call *call)
{
    begin_rows(task, call, call->out[0].shape.rank - 1);
    share_among_teams(task);
}

void describe_cumsum(struct gpu_task *task, const struct call *call)
{
    begin_rows(task, call, call->attrs->cumsum.axis);
    share_among_threads(task);
}

void describe_reduce(struct gpu_task *task, const struct call *call)
{
    task_begin(task, call, call->out[0].shape);
    task_bind_call(task, call, 0);

    for (int axis = 0; axis < call->in[0].shape.rank; axis++)
        if (call->attrs->reduce.axes >> axis & 1)
            task_pick_axis(task, &call->in[0], axis);
    task->columns = shape_elements(&task->picked);
    share_among_teams(task);
}

/* Where the matrices of a batch share b, and their rows follow on evenly, they are one tall matrix.
 * That is every `linear` on a dense input. */
static void stack_matrices(struct gpu_task *task)
{
    int axis = task->outer.rank - 1;
    if (axis < 0 || task->operands[SLOT_IN1].strides[axis] != 0)
        return;

    struct gpu_operand *a = &task->operands[SLOT_IN0];
    struct gpu_operand *c = &task->operands[SLOT_OUT];
    if (task->rows == 1) {
        a->first.row_stride = a->strides[axis];
        c->first.row_stride = c->strides[axis];
    }
    if (a->strides[axis] != task->rows * a->first.row_stride ||
        c->strides[axis] != task->rows * c->first.row_stride)
        return;

    task->rows *= task->outer.dims[axis];
    task->positions /= task->outer.dims[axis];
    task->outer.rank--;
}

static void begin_product(struct gpu_task *task, const struct call *call)
{
    const struct shape *a = &call->in[0].shape;
    const struct shape *c = &call->out[0].shape;

    task_begin(task, call, leading_axes(c, 2));
    task_bind_call(task, call, 2);
    task->rows = c->rank > 1 ? c->dims[c->rank - 2] : 1;
    task->columns = c->dims[c->rank - 1];
    task->depth = a->dims[a->rank - 1];
    task_join_axes(task);
    stack_matrices(task);
}

static void share_pointwise(struct gpu_task *task)
{
    task->block_count = task->positions * DIV_CEIL(task->rows * task->columns, BLOCK_ELEMENTS);
}

void describe_product(struct gpu_task *task, const struct call *call)
{
    begin_product(task, call);
    task->block_count = task->positions * DIV_CEIL(task->rows, PRODUCT_TILE) *
                        DIV_CEIL(task->columns, PRODUCT_TILE);
}

/* K is 1, so its strides are 0, and a and b broadcast to c as they are. */
void describe_outer_product(struct gpu_task *task, const struct call *call)
{
    begin_product(task, call);
    share_pointwise(task);
}

void describe_epilogue(struct gpu_task *task, const struct gpu_operand *sums)
{
    task->operands[SLOT_IN0] = *sums;
    task->operands[SLOT_IN1] = (struct gpu_operand){0};
    share_pointwise(task);
}

/* A position is a pixel of y. Of x's axes, only the batch follows it. */
static void begin_window(struct gpu_task *task, const struct call *call,
                         const struct window *window)
{
    const struct tensor *x = &call->in[0];
    int axes = x->shape.rank - 2;
    task_begin(task, call, leading_axes(&call->out[0].shape, 1));
    task_bind_call(task, call, 1);

    task->taps = 1;
    for (int i = 0; i < WINDOW_MAX_AXES; i++)
        task->window[i] = (struct gpu_window_axis){1, 1, 1, 1, 1, .spread = 1};
    for (int i = 0; i < axes; i++) {
        const struct window_axis *along = &window->axes[i];
        task->window[i] = (struct gpu_window_axis){
            .size = x->shape.dims[1 + i],
            .positions = task->outer.dims[1 + i],
            .taps = along->taps,
            .stride = along->stride,
            .dilation = along->dilation,
            .spread = 1,
            .padding = window_padding(window, i, x->shape.dims[1 + i]),
            .x_stride = task->operands[SLOT_IN0].strides[1 + i],
            .w_stride = stride_from_end(&call->in[1], axes + 2 - i),
        };
        task->operands[SLOT_IN0].strides[1 + i] = 0;
        task->taps *= along->taps;
    }
}

static void begin_conv(struct gpu_task *task, const struct call *call)
{
    const struct tensor *w = &call->in[1];
    begin_window(task, call, &call->attrs->conv.window);
    task_bind(task, SLOT_IN1, w, 2);
    memset(task->operands[SLOT_IN1].strides, 0, sizeof task->operands[SLOT_IN1].strides);
    task_join_axes(task);

    task->depth = w->shape.dims[w->shape.rank - 2];
    task->columns = w->shape.dims[w->shape.rank - 1] / call->attrs->conv.groups;
}

void describe_conv(struct gpu_task *task, const struct call *call)
{
    begin_conv(task, call);
    task->block_count = call->attrs->conv.groups * DIV_CEIL(task->positions, PRODUCT_TILE) *
                        DIV_CEIL(task->columns, PRODUCT_TILE);
}

/* It is a conv of stride 1 whose taps go backwards, over an x that is spread out. */
void describe_conv_transpose(struct gpu_task *task, const struct call *call)
{
    describe_conv(task, call);
    for (int i = 0; i < WINDOW_MAX_AXES; i++) {
        struct gpu_window_axis *along = &task->window[i];
        along->spread = along->stride;
        along->stride = 1;
        along->dilation *= -1;
        along->padding = (struct window_padding){-along->padding.before, 0};
    }
}

void describe_depthwise_conv(struct gpu_task *task, const struct call *call)
{
    begin_conv(task, call);
    task->block_count = DIV_CEIL(shape_elements(&call->out[0].shape), BLOCK_ELEMENTS);
}

void describe_pool(struct gpu_task *task, const struct call *call)
{
    const struct shape *y = &call->out[0].shape;
    begin_window(task, call, &call->attrs->pool.window);
    task_join_axes(task);
    task->columns = y->dims[y->rank - 1];
    task->block_count = DIV_CEIL(shape_elements(y), BLOCK_ELEMENTS);
}

/* Splits the axis of heads into [key heads, group]. Keys and values repeat within a group. */
static void group_heads(struct gpu_task *task, int64_t key_heads)
{
    int64_t group = task->outer.dims[1] / key_heads;
    task->outer = (struct shape){3, {task->outer.dims[0], key_heads, group}};

    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        int64_t *strides = task->operands[slot].strides;
        if (slot != SLOT_IN1 && slot != SLOT_IN2) {
            strides[2] = strides[1];
            strides[1] *= group;
        }
    }
}

void describe_attention(struct gpu_task *task, const struct call *call)
{
    const struct shape *q = &call->in[0].shape;
    const struct shape *v = &call->in[2].shape;

    task_begin(task, call, leading_axes(q, 2));
    task_bind_call(task, call, 2);
    task_bind(task, SLOT_OUT1, &call->out[1], 1);
    task_bind(task, SLOT_OUT2, &call->out[2], 2);
    group_heads(task, v->dims[1]);
    task_join_axes(task);

    task->rows = q->dims[2];
    task->depth = q->dims[3];
    task->columns = v->dims[2];
    task->value_width = v->dims[3];
    task->block_count = task->positions * DIV_CEIL(task->rows, ATTENTION_TILE);
}
