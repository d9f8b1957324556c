/* matmul.h: matmul and linear by our own programs. blas.h has the library's. */
#pragma once

#include "kernels/gpu/task.h"

/* A thread of a pointwise product walks down up to so many rows, to pay for finding its place. */
#define POINTWISE_MAX_ROWS 16

struct gpu_matmul_args {
    enum function activation;
};

DECLARE_PROGRAM(tiled_matmul_program);
DECLARE_PROGRAM(pointwise_matmul_program);

bool accepts_outer_product(const struct call *signature);
enum status run_outer_product(const struct launch *launch, struct error *err);
enum status run_tiled_matmul(const struct launch *launch, struct error *err);

/* For a task from task_begin_matmul(). The first computes all of it. The second gives its output
 * from its finished sums. */
MUST_CHECK enum status launch_tiled_matmul(struct stream *stream, struct gpu_task *task,
                                           enum function activation, struct error *err);
MUST_CHECK enum status launch_epilogue(struct stream *stream, struct gpu_task *task,
                                       const struct gpu_operand *sums, enum function activation,
                                       struct error *err);
