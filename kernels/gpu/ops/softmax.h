/* softmax.h: softmax on a GPU. */
#pragma once

#include "kernels/gpu/task.h"

/* A thread keeps as much of a row in single elements as it does in vectors. */
#define HELD_ELEMENTS 16

/* So many blocks may share one row of softmax, which keeps 131,072 elements of f32 on chip. All fit
 * on the smallest device at once. */
#define SOFTMAX_MAX_PARTS 32

/* With several parts, the task's `scratch` is a zeroed word for each block. */
struct gpu_softmax_args {
    /* The rows are not whole vectors, but are dense, and x's and y's are misaligned alike. All but
     * their ends move as vectors, though `columns` counts elements. */
    bool has_loose_ends;
};

DECLARE_PROGRAM(softmax_program);
DECLARE_PROGRAM(clear_summaries_program);

enum status run_softmax(const struct launch *launch, struct error *err);
