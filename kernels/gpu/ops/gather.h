/* gather.h: the gathers on a GPU, and concat and copies, which are gathers with no indices. */
#pragma once

#include "kernels/gpu/task.h"

struct gpu_gather_args {
    struct gpu_picks picks;
};

DECLARE_PROGRAM(gather_program);

enum status run_gather(const struct launch *launch, struct error *err);
enum status run_gather_elements(const struct launch *launch, struct error *err);
enum status run_gather_nd(const struct launch *launch, struct error *err);
enum status run_concat(const struct launch *launch, struct error *err);
enum status run_plain_copy(const struct launch *launch, struct error *err);
