#include "kernels/gpu/ops/window.h"

#include <string.h>

#include "base/macros.h"
#include "kernels/gpu/binding.h"
#include "kernels/gpu/gpu.h"

/* A position is a pixel of y. Of x's axes, only the batch follows it. */
static void begin_window(struct gpu_task *task, struct gpu_window *own, const struct call *call,
                         const struct window *window)
{
    const struct tensor *x = &call->in[0];
    int axes = x->shape.rank - 2;
    task_begin(task, call, leading_axes(&call->out[0].shape, 1));
    task_bind_call(task, call, 1);

    own->taps = 1;
    for (int i = 0; i < WINDOW_MAX_AXES; i++)
        own->axes[i] = (struct gpu_window_axis){1, 1, 1, 1, 1, .spread = 1};
    for (int i = 0; i < axes; i++) {
        const struct window_axis *along = &window->axes[i];
        own->axes[i] = (struct gpu_window_axis){
            .size = x->shape.dims[1 + i],
            .positions = task->outer.dims[1 + i],
            .taps = along->taps,
            .stride = along->stride,
            .dilation = along->dilation,
            .spread = 1,
            .padding = window_padding(window, i, x->shape.dims[1 + i]),
            .x_stride = task->operands[SLOT_IN0].strides[1 + i],
            .w_stride = stride_from_end(call_input(call, 1), axes + 2 - i),
        };
        task->operands[SLOT_IN0].strides[1 + i] = 0;
        own->taps *= along->taps;
    }
}

_Static_assert(SLOT_GATE == SLOT_IN0 + 4, "inputs are bound in order");

static void begin_conv(struct gpu_task *task, const struct call *call)
{
    struct gpu_conv_args *args = task_arguments(task);
    const struct tensor *w = &call->in[1];
    args->conv = call->attrs->conv;
    begin_window(task, &args->window, call, &call->attrs->conv.window);
    task_bind(task, SLOT_IN1, w, 2);
    memset(task->operands[SLOT_IN1].strides, 0, sizeof task->operands[SLOT_IN1].strides);
    for (int axis = 1; axis < task->outer.rank; axis++)
        task->operands[SLOT_GATE].strides[axis] = 0;
    task_join_axes(task);

    task->depth = w->shape.dims[w->shape.rank - 2];
    task->columns = w->shape.dims[w->shape.rank - 1] / call->attrs->conv.groups;
}

static void describe_conv(struct gpu_task *task, const struct call *call)
{
    begin_conv(task, call);
    task->block_count = call->attrs->conv.groups * DIV_CEIL(task->positions, MATMUL_TILE) *
                        DIV_CEIL(task->columns, MATMUL_TILE);
}

/* It is a conv of stride 1 whose taps go backwards, over an x that is spread out. */
static void describe_conv_transpose(struct gpu_task *task, const struct call *call)
{
    struct gpu_conv_args *args = task_arguments(task);
    describe_conv(task, call);
    for (int i = 0; i < WINDOW_MAX_AXES; i++) {
        struct gpu_window_axis *along = &args->window.axes[i];
        along->spread = along->stride;
        along->stride = 1;
        along->dilation *= -1;
        along->padding = (struct window_padding){-along->padding.before, 0};
    }
}

static void describe_depthwise_conv(struct gpu_task *task, const struct call *call)
{
    begin_conv(task, call);
    task->block_count = DIV_CEIL(shape_elements(&call->out[0].shape), BLOCK_ELEMENTS);
}

static void describe_pool(struct gpu_task *task, const struct call *call)
{
    struct gpu_pool_args *args = task_arguments(task);
    const struct shape *y = &call->out[0].shape;
    args->pool = call->attrs->pool;
    begin_window(task, &args->window, call, &call->attrs->pool.window);
    task_join_axes(task);
    task->columns = y->dims[y->rank - 1];
    task->block_count = DIV_CEIL(shape_elements(y), BLOCK_ELEMENTS);
}

bool accepts_depthwise(const struct call *signature)
{
    const struct shape *w = &signature->in[1].shape;
    return accepts_narrow_float(signature) && w->dims[w->rank - 2] == 1;
}

/* A thread visits every tap, those in the padding too, so a vast window is left to the CPU. */
bool accepts_pool(const struct call *signature)
{
    double taps = 1;
    for (int i = 0; i < signature->in[0].shape.rank - 2; i++)
        taps *= signature->attrs->pool.window.axes[i].taps;
    return accepts_narrow_float(signature) && taps <= WINDOW_MAX_SIZE;
}

enum status run_tiled_conv(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, tiled_conv_program(), describe_conv, err);
}

enum status run_conv_transpose(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, tiled_conv_program(), describe_conv_transpose, err);
}

enum status run_depthwise_conv(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, depthwise_conv_program(), describe_depthwise_conv, err);
}

enum status run_pool(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, pool_program(), describe_pool, err);
}
