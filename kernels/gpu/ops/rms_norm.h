/* rms_norm.h: rms_norm on a GPU. */
#pragma once

#include "kernels/gpu/task.h"

struct gpu_rms_norm_args {
    float epsilon;
};

DECLARE_PROGRAM(rms_norm_program);

enum status run_rms_norm(const struct launch *launch, struct error *err);
