#include "kernels/gpu/ops/attention.h"

#include <math.h>

#include "base/macros.h"
#include "kernels/gpu/binding.h"
#include "kernels/gpu/gpu.h"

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
static struct gpu_scoring scoring_of(const struct gpu_task *task,
                                     const struct attention_attrs *attrs)
{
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

static void describe_attention(struct gpu_task *task, const struct call *call)
{
    struct gpu_attention_args *args = task_arguments(task);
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
    args->value_width = v->dims[3];
    args->attention = call->attrs->attention;
    args->scoring = scoring_of(task, &args->attention);

    task->has_vectors =
        task->depth % vector_width(task) == 0 && args->value_width % vector_width(task) == 0;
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
static const struct attention_choice {
    struct gpu_program (*program)(void);
    enum attention_demand demand;
    int queries_per_block, least_queries, largest_depth, largest_value_width;
} attention_programs[] = {
#if GPU_HAS_MMA_PROGRAMS
    {mma_plain_16_program, DEMANDS_PLAIN, MMA_QUERIES, 0, 16, 16},
    {mma_plain_32_program, DEMANDS_PLAIN, MMA_QUERIES, 0, 32, 32},
    {mma_plain_64_tall_program, DEMANDS_PLAIN, MMA_TALL_QUERIES, MMA_TALL_QUERIES, 64, 64},
    {mma_plain_64_program, DEMANDS_PLAIN, MMA_QUERIES, 0, 64, 64},
    {mma_plain_128_program, DEMANDS_PLAIN, MMA_QUERIES, 0, 128, 128},
    {mma_32_program, DEMANDS_VECTORS, MMA_QUERIES, 0, 32, 32},
    {mma_64_program, DEMANDS_VECTORS, MMA_QUERIES, 0, 64, 64},
    {mma_128_program, DEMANDS_VECTORS, MMA_QUERIES, 0, 128, 128},
#endif
    {attention_program, DEMANDS_NOTHING, MATMUL_TILE, 0, ATTENTION_MAX_HEAD_SIZE, MATMUL_TILE},
    {attention_wide_program, DEMANDS_NOTHING, MATMUL_TILE, 0, ATTENTION_MAX_HEAD_SIZE,
     ATTENTION_MAX_HEAD_SIZE},
};

/* The bounds keep the scale, and its product with log2(e), positive and finite in f32. */
static bool is_plain(const struct gpu_task *task, const struct attention_attrs *attrs)
{
    return task->operands[SLOT_IN3].first.dtype == DT_NONE &&
           task->operands[SLOT_OUT2].first.dtype == DT_NONE && attrs->dropout_p == 0 &&
           attrs->hidden_score == 0 && attrs->scale > 0x1p-64 && attrs->scale < 0x1p64;
}

static bool takes(const struct attention_choice *program, struct gpu_task *task, bool has_mma)
{
    const struct gpu_attention_args *args = task_arguments(task);
    enum attention_demand met = DEMANDS_NOTHING;
    if (has_mma && task->has_vectors)
        met = is_plain(task, &args->attention) ? DEMANDS_PLAIN : DEMANDS_VECTORS;
    return program->demand <= met && task->rows >= program->least_queries &&
           task->depth <= program->largest_depth &&
           args->value_width <= program->largest_value_width;
}

static bool takes_all(const struct attention_choice *program, const struct task_list *list,
                      bool has_mma)
{
    for (size_t i = 0; i < list->count; i++)
        if (!takes(program, task_at(list, i), has_mma))
            return false;
    return true;
}

/* Chooses the best program that takes the whole list, and sets each `block_count`. */
static void share_attention(struct task_list *list, bool has_mma)
{
    const struct attention_choice *chosen = attention_programs;
    while (!takes_all(chosen, list, has_mma))
        chosen++;

    list->program = chosen->program();
    for (size_t i = 0; i < list->count; i++) {
        struct gpu_task *task = task_at(list, i);
        task->parts = (int)DIV_CEIL(task->rows, chosen->queries_per_block);
        task->block_count = task->positions * task->parts;
    }
}

static enum status run_attention(const struct launch *launch, bool has_mma, struct error *err)
{
    struct task_list list;
    TRY(gpu_stream_reserve(launch->stream, attention_program(), launch->count, &list, err));
    for (size_t i = 0; i < launch->count; i++) {
        struct gpu_task *task = task_at(&list, i);
        describe_attention(task, &launch->calls[i]);
        if (MAX(task->rows, task->columns) > ATTENTION_MAX_LENGTH)
            return fail(err, ST_TOO_LARGE, "attention on a GPU takes at most %d queries or keys",
                        ATTENTION_MAX_LENGTH);
    }

    share_attention(&list, has_mma);
    return gpu_stream_launch(launch->stream, &list, err);
}

static bool could_suit_mma(int64_t head_size)
{
    return head_size == DYNAMIC || (head_size <= MMA_MAX_HEAD_SIZE && head_size % 8 == 0);
}

/* A launch gets the tiled program after all if its heads turn out too large, or not to be whole
 * vectors. */
bool accepts_mma(const struct call *signature)
{
    const struct tensor *q = &signature->in[0];
    return (q->dtype == DT_F16 || q->dtype == DT_BF16) && could_suit_mma(q->shape.dims[3]) &&
           could_suit_mma(signature->in[2].shape.dims[3]);
}

enum status run_mma_attention(const struct launch *launch, struct error *err)
{
    return run_attention(launch, true, err);
}

enum status run_tiled_attention(const struct launch *launch, struct error *err)
{
    return run_attention(launch, false, err);
}
