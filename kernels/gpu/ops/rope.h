/* rope.h: rope on a GPU. */
#pragma once

#include "kernels/gpu/task.h"

/* The elements of a unit, if the task has vectors: as many as a vector has angles. */
#define ROPE_WIDTH 4

struct gpu_rope_args {
    int64_t pairs; /* in units, as the head's `columns` are */
    bool is_interleaved;
};

DECLARE_PROGRAM(rope_program);

enum status run_rope(const struct launch *launch, struct error *err);
