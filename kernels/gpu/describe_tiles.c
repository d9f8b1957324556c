/* describe_tiles.c: describe.h's products, windows and attention. */
#include <math.h>
#include <string.h>

#include "base/macros.h"
#include "kernels/gpu/binding.h"
#include "kernels/gpu/describe.h"

/* A thread of a pointwise product takes fewer rows than it may while that leaves a large card, with
 * about this many blocks at once, partly idle. */
#define BLOCKS_TO_FILL_A_CARD 1024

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
    bool a_repeats = task->operands[SLOT_IN0].first.column_stride == 0;
    task_count_units(task, a_repeats ? ~(1U << SLOT_IN0) : ALL_SLOTS);
    task->team_shift = team_shift_for(task->columns, 1, SMALL_TEAM);

    int64_t strips = task->positions * DIV_CEIL(task->columns, 1 << task->team_shift);
    int64_t bands = DIV_CEIL(task->rows, BLOCK_THREADS >> task->team_shift);
    int64_t spare = MIN(strips * bands / BLOCKS_TO_FILL_A_CARD, bands);
    task->parts = (int)MAX(MIN(spare, POINTWISE_MAX_ROWS), 1);
    task->block_count = strips * DIV_CEIL(bands, task->parts);
}

void describe_product(struct gpu_task *task, const struct call *call)
{
    begin_product(task, call);
    task->block_count =
        task->positions * DIV_CEIL(task->rows, TALL_TILE) * DIV_CEIL(task->columns, PRODUCT_TILE);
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
            .w_stride = stride_from_end(call_input(call, 1), axes + 2 - i),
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

/* An end of the band that is farther off than any key is from any query bounds nothing. */
static struct gpu_scoring scoring_of(const struct gpu_task *task)
{
    const struct attention_attrs *attrs = &task->attrs.attention;
    const int64_t far = ATTENTION_MAX_LENGTH;
    int64_t diagonal = attrs->causal == CAUSAL_BOTTOM_RIGHT ? task->columns - task->rows : 0;
    int64_t left = attrs->window_left;
    int64_t right = attrs->causal == CAUSAL_NONE ? attrs->window_right : 0;

    return (struct gpu_scoring){
        .band_begin = (int32_t)(left < 0 ? -far : MAX(diagonal - left, -far)),
        .band_end = (int32_t)(right < 0 ? far : MIN(diagonal + right + 1, far)),
        .scale = (float)attrs->scale,
        .hidden_score = attrs->hidden_score != 0 ? (float)attrs->hidden_score : -INFINITY,
        .hiding_bias = attrs->hiding_bias != 0 ? (float)attrs->hiding_bias : NAN,
        .kept_factor = (float)(1 / (1 - attrs->dropout_p)),
    };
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
    task->scoring = scoring_of(task);

    task->has_vectors =
        task->depth % vector_width(task) == 0 && task->value_width % vector_width(task) == 0;
    for (int slot = SLOT_OUT; slot <= SLOT_IN2; slot++) {
        int64_t row_stride = task->operands[slot].first.row_stride;
        task->has_vectors &= has_rows_of_vectors(task, slot) && row_stride == (uint32_t)row_stride;
    }
}

/* Each includes the one before. */
enum attention_demand {
    DEMANDS_NOTHING,
    DEMANDS_VECTORS, /* and tensor cores */
    DEMANDS_PLAIN,
};

/* Best first. */
static const struct attention_program {
    enum gpu_program program;
    enum attention_demand demand;
    int queries_per_block, least_queries, largest_depth, largest_value_width;
} attention_programs[] = {
    {PROGRAM_MMA_PLAIN_16, DEMANDS_PLAIN, MMA_QUERIES, 0, 16, 16},
    {PROGRAM_MMA_PLAIN_32, DEMANDS_PLAIN, MMA_QUERIES, 0, 32, 32},
    {PROGRAM_MMA_PLAIN_64_TALL, DEMANDS_PLAIN, MMA_TALL_QUERIES, MMA_TALL_QUERIES, 64, 64},
    {PROGRAM_MMA_PLAIN_64, DEMANDS_PLAIN, MMA_QUERIES, 0, 64, 64},
    {PROGRAM_MMA_PLAIN_128, DEMANDS_PLAIN, MMA_QUERIES, 0, 128, 128},
    {PROGRAM_MMA_32, DEMANDS_VECTORS, MMA_QUERIES, 0, 32, 32},
    {PROGRAM_MMA_64, DEMANDS_VECTORS, MMA_QUERIES, 0, 64, 64},
    {PROGRAM_MMA_128, DEMANDS_VECTORS, MMA_QUERIES, 0, 128, 128},
    {PROGRAM_ATTENTION, DEMANDS_NOTHING, PRODUCT_TILE, 0, ATTENTION_MAX_HEAD_SIZE, PRODUCT_TILE},
    {PROGRAM_ATTENTION_WIDE, DEMANDS_NOTHING, PRODUCT_TILE, 0, ATTENTION_MAX_HEAD_SIZE,
     ATTENTION_MAX_HEAD_SIZE},
};

/* The bounds keep the scale, and its product with log2(e), positive and finite in f32. */
static bool is_plain(const struct gpu_task *task)
{
    const struct attention_attrs *attrs = &task->attrs.attention;
    return task->operands[SLOT_IN3].first.dtype == DT_NONE &&
           task->operands[SLOT_OUT2].first.dtype == DT_NONE && attrs->dropout_p == 0 &&
           attrs->hidden_score == 0 && attrs->scale > 0x1p-64 && attrs->scale < 0x1p64;
}

static bool takes(const struct attention_program *program, const struct gpu_task *task,
                  bool has_mma)
{
    enum attention_demand met = DEMANDS_NOTHING;
    if (has_mma && task->has_vectors)
        met = is_plain(task) ? DEMANDS_PLAIN : DEMANDS_VECTORS;
    return program->demand <= met && task->rows >= program->least_queries &&
           task->depth <= program->largest_depth &&
           task->value_width <= program->largest_value_width;
}

static bool takes_all(const struct attention_program *program, const struct gpu_task *tasks,
                      size_t count, bool has_mma)
{
    for (size_t i = 0; i < count; i++)
        if (!takes(program, &tasks[i], has_mma))
            return false;
    return true;
}

enum gpu_program share_attention(struct gpu_task *tasks, size_t count, bool has_mma)
{
    const struct attention_program *chosen = attention_programs;
    while (!takes_all(chosen, tasks, count, has_mma))
        chosen++;

    for (size_t i = 0; i < count; i++) {
        tasks[i].parts = (int)DIV_CEIL(tasks[i].rows, chosen->queries_per_block);
        tasks[i].block_count = tasks[i].positions * tasks[i].parts;
    }
    return chosen->program;
}
