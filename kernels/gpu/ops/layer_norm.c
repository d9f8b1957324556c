#include "kernels/gpu/ops/layer_norm.h"

#include "base/macros.h"
#include "kernels/gpu/binding.h"
#include "kernels/gpu/gpu.h"

static void share_norm(struct gpu_task *task, bool may_use_vectors)
{
    task_join_axes(task);
    if (may_use_vectors &&
        task->columns <= (int64_t)HELD_VECTORS * BLOCK_THREADS * vector_width(task))
        task_count_units(task, ~(1U << SLOT_INDICES));
    share_among_teams(task, HELD_VECTORS);
}

static void describe_layer_norm(struct gpu_task *task, const struct call *call)
{
    struct gpu_layer_norm_args *args = task_arguments(task);
    args->epsilon = (float)call->attrs->norm.epsilon;
    task_begin_rows(task, call, call->out[0].shape.rank - 1);
    share_norm(task, true);
}

enum status run_layer_norm(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, layer_norm_program(), describe_layer_norm, err);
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
static void describe_embedding(struct gpu_task *task, const struct call *call)
{
    const struct tensor *table = &call->in[0], *affine = &call->in[3];
    struct tensor in[] = {row_of_matrix(table, 0), row_of_matrix(affine, 0),
                          row_of_matrix(affine, 1), call->in[2]};
    struct call norm = *call;
    norm.in = in;
    norm.in_count = COUNT_OF(in);
    task_begin_rows(task, &norm, call->out[0].shape.rank - 1);

    struct tensor indices = call->in[1];
    indices.shape.dims[indices.shape.rank++] = 1;
    task_bind(task, SLOT_INDICES, &indices, 0);

    struct gpu_embedding_args *args = task_arguments(task);
    args->epsilon = (float)call->attrs->norm.epsilon;
    pick_axis(&args->picks, table, 0);
    share_norm(task, args->picks.strides[0] % VECTOR_BYTES == 0);
}

enum status run_embedding(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, embedding_program(), describe_embedding, err);
}
