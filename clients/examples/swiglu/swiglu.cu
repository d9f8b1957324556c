/* swiglu.cu: the op's CUDA kernel. It is enqueued on tensord's stream, and nothing waits for it. */
#include <algorithm>
#include <cstdio>

#include "swiglu.h"

constexpr int64_t BLOCK_THREADS = 256;
constexpr int64_t MOST_BLOCKS = 65536;

static __global__ void swiglu(swiglu_work work)
{
    int64_t first = blockIdx.x * BLOCK_THREADS + threadIdx.x;
    for (int64_t at = first; at < work.rows * work.width; at += gridDim.x * BLOCK_THREADS) {
        const float *gate = work.x + at + at / work.width * work.width;
        work.y[at] = *gate / (1 + expf(-work.beta * *gate)) * gate[work.width];
    }
}

enum tensord_result swiglu_on_cuda(const struct tensord_call *call)
{
    swiglu_work work = swiglu_work_of(call);
    int64_t blocks =
        std::min((work.rows * work.width + BLOCK_THREADS - 1) / BLOCK_THREADS, MOST_BLOCKS);
    swiglu<<<unsigned(blocks), BLOCK_THREADS, 0, cudaStream_t(call->stream)>>>(work);

    cudaError_t error = cudaGetLastError();
    if (error == cudaSuccess)
        return TENSORD_OK;
    snprintf(call->message, call->message_bytes, "%s", cudaGetErrorString(error));
    return TENSORD_FAILED;
}
