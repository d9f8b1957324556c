/* gemm.h: a product in the terms of BLAS, where matrices are stored by columns. */
#pragma once

#include "kernels/gpu/task.h"

/* As it lies in memory: element (i, j) of matrix p is at i + j * leading + p * batch_stride. */
struct gemm_matrix {
    void *data;
    enum dtype dtype;
    int64_t rows, columns, leading, batch_stride;
    bool is_transposed; /* the product takes its transpose; never so for d */
};

/* d = activation(a @ b + bias), for each matrix of the batch. */
struct gemm {
    struct gemm_matrix a, b, d;
    int64_t batch;
    const void *bias; /* dense, of d's type, one for each row of d; or NULL */
    enum function activation;
    bool allows_tf32;
};

/* Begins the task of a matmul or a linear, whose positions are matrices. */
void task_begin_matmul(struct gpu_task *task, const struct call *call);

/* States a product's task, without its activation, as a gemm that writes to `sums`. False if BLAS
 * cannot take its strides or sizes. The task's bias is taken only where it has the type of the
 * sums, and lies as a library needs it. */
bool gemm_from_task(struct gemm *gemm, const struct gpu_task *task, const struct gpu_operand *sums);
