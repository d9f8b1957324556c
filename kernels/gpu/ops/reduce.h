/* reduce.h: reduce and cumsum on a GPU. */
#pragma once

#include "kernels/gpu/task.h"

struct gpu_reduce_args {
    struct gpu_picks picks; /* the axes that are folded */
    enum reduction kind;
};

struct gpu_cumsum_args {
    bool exclusive, reverse;
};

DECLARE_PROGRAM(reduce_program);
DECLARE_PROGRAM(cumsum_program);

enum status run_reduce(const struct launch *launch, struct error *err);
bool accepts_cumsum(const struct call *signature);
enum status run_cumsum(const struct launch *launch, struct error *err);
