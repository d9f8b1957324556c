/* gemm.c: from strides to BLAS's layouts.
 *
 * A matrix stored by rows is its transpose stored by columns. BLAS cannot transpose its output, so
 * for an output stored by rows it computes c^T = b^T @ a^T. */
#include "kernels/gpu/gemm.h"

#include "kernels/gpu/binding.h"

/* Libraries put the batch on an axis of the grid that goes no further. */
#define MAX_BATCH 65535

/* Libraries load the bias in vectors, and cannot be told that it is less aligned. */
#define BIAS_ALIGNMENT_BYTES 16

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

void task_begin_matmul(struct gpu_task *task, const struct call *call)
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

/* The [rows,columns] operand, or its transpose, if that is stored by columns. */
static bool is_by_columns(struct gemm_matrix *matrix, const struct gpu_operand *operand,
                          int64_t rows, int64_t columns, bool transpose)
{
    const struct gpu_view *view = &operand->first;
    int64_t down = (transpose ? view->column_stride : view->row_stride) / view->element_bytes;
    int64_t across = (transpose ? view->row_stride : view->column_stride) / view->element_bytes;

    *matrix = (struct gemm_matrix){
        .data = view->data,
        .dtype = view->dtype,
        .rows = transpose ? columns : rows,
        .columns = transpose ? rows : columns,
    };

    /* The stride of an axis of size 1 says nothing. */
    matrix->leading = matrix->columns == 1 ? matrix->rows : across;
    return (down == 1 || matrix->rows == 1) && matrix->leading >= matrix->rows &&
           matrix->leading <= INT32_MAX && matrix->columns <= INT32_MAX;
}

/* An input that the product takes as it is, or transposed. */
static bool lay_out_input(struct gemm_matrix *matrix, const struct gpu_operand *operand,
                          int64_t rows, int64_t columns, bool transpose)
{
    if (is_by_columns(matrix, operand, rows, columns, transpose))
        return true;

    bool fits = is_by_columns(matrix, operand, rows, columns, !transpose);
    matrix->is_transposed = true;
    return fits;
}

static bool lay_out_batch(struct gemm_matrix *matrix, const struct gpu_operand *operand,
                          int64_t batch)
{
    matrix->batch_stride = batch > 1 ? operand->strides[0] / operand->first.element_bytes : 0;
    return matrix->batch_stride >= 0;
}

static bool can_add_bias(const struct gpu_view *bias, const struct gpu_view *sums)
{
    return bias->dtype == sums->dtype && bias->column_stride == bias->element_bytes &&
           (uintptr_t)bias->data % BIAS_ALIGNMENT_BYTES == 0;
}

bool gemm_from_task(struct gemm *gemm, const struct gpu_task *task, const struct gpu_operand *sums)
{
    int64_t m = task->rows;
    int64_t n = task->columns;
    int64_t k = task->depth;
    if (k == 0 || task->outer.rank > 1 || task->positions > MAX_BATCH)
        return false;

    *gemm = (struct gemm){.batch = task->positions, .activation = FN_COPY};
    bool transpose = is_by_columns(&gemm->d, sums, m, n, true);
    if (!transpose && !is_by_columns(&gemm->d, sums, m, n, false))
        return false;

    const struct gpu_view *bias = &task->operands[SLOT_IN2].first;
    if (transpose && can_add_bias(bias, &sums->first))
        gemm->bias = bias->data;

    const struct gpu_operand *a = &task->operands[SLOT_IN0];
    const struct gpu_operand *b = &task->operands[SLOT_IN1];
    struct gemm_matrix *for_a = transpose ? &gemm->b : &gemm->a;
    struct gemm_matrix *for_b = transpose ? &gemm->a : &gemm->b;
    return lay_out_input(for_a, a, m, k, transpose) && lay_out_batch(for_a, a, gemm->batch) &&
           lay_out_input(for_b, b, k, n, transpose) && lay_out_batch(for_b, b, gemm->batch) &&
           lay_out_batch(&gemm->d, sums, gemm->batch);
}
