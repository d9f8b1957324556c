/* swiglu.h: what the CPU's and the GPU's half of the plugin share. */
#pragma once

#include <tensord/op.h>

struct swiglu_parameters {
    float beta;
};

/* y is [rows,width], whatever its rank, and x is [rows,2*width]. */
struct swiglu_work {
    const float *x;
    float *y;
    int64_t rows, width;
    float beta;
};

static inline struct swiglu_work swiglu_work_of(const struct tensord_call *call)
{
    const struct tensord_tensor *y = &call->outputs[0];
    struct swiglu_work work = {
        (const float *)call->inputs[0].data,
        (float *)y->data,
        1,
        y->dims[y->rank - 1],
        ((const struct swiglu_parameters *)call->parameters)->beta,
    };
    for (int axis = 0; axis < y->rank - 1; axis++)
        work.rows *= y->dims[axis];
    return work;
}

#ifdef __cplusplus
extern "C" {
#endif

tensord_kernel swiglu_on_cuda;

#ifdef __cplusplus
}
#endif
