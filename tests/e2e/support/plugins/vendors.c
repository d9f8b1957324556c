/* vendors.c: an op that tells which of its kernels was called, on the GPUs of tests/emulator. */
#include <tensord/op.h>

#include "tests/emulator/emulator.h"

struct mark {
    float *y;
    float value;
};

static void run_mark(const void *argument)
{
    const struct mark *mark = argument;
    *mark->y = mark->value;
}

static enum tensord_result enqueue_mark(const struct tensord_call *call, float value)
{
    struct mark mark = {call->outputs[0].data, value};
    return emulator_enqueue(call->stream, run_mark, &mark, sizeof mark) == cudaSuccess
               ? TENSORD_OK
               : TENSORD_FAILED;
}

static enum tensord_result mark_on_cpu(const struct tensord_call *call)
{
    *(float *)call->outputs[0].data = 0;
    return TENSORD_OK;
}

static enum tensord_result mark_on_cuda(const struct tensord_call *call)
{
    return enqueue_mark(call, 1);
}

static enum tensord_result mark_on_rocm(const struct tensord_call *call)
{
    return enqueue_mark(call, 2);
}

static void infer_alike(struct tensord_node *node)
{
    node->outputs[0] = node->inputs[0];
}

/* Vendor(x [1]) -> y [1] is 0 on the CPU, 1 on CUDA and 2 on ROCm. */
static const struct tensord_op vendor_op = {
    sizeof vendor_op,
    "test",
    "Vendor",
    .input_count = 1,
    .output_count = 1,
    .infer = infer_alike,
    .cpu = mark_on_cpu,
    .cuda = mark_on_cuda,
    .rocm = mark_on_rocm,
};

TENSORD_PLUGIN(&vendor_op)
