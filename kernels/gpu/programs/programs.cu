/* programs.cu: all device code, as one translation unit for nvcc or hipcc. */
#include "kernels/gpu/programs/attention.cuh"
#include "kernels/gpu/programs/chain.cuh"
#include "kernels/gpu/programs/elementwise.cuh"
#include "kernels/gpu/programs/formula.cuh"
#include "kernels/gpu/programs/layer_norm.cuh"
#include "kernels/gpu/programs/product.cuh"
#include "kernels/gpu/programs/rows.cuh"
#include "kernels/gpu/programs/softmax.cuh"
#include "kernels/gpu/programs/window.cuh"
#ifndef __HIP_PLATFORM_AMD__
#include "kernels/gpu/programs/mma_attention.cuh"
#endif

/* The compiler leaves a multiprocessor the registers for so many `blocks` at once. The numbers come
 * from ptxas, not from a card: they are the most at which a program spills little or nothing. */
template <void program(const block &), int blocks = 1>
__global__ void __launch_bounds__(BLOCK_THREADS, blocks)
    run(const GPU_GRID_CONSTANT gpu_work argument)
{
#ifdef __HIP_DEVICE_COMPILE__
    /* Given the argument's own address, clang would copy all of it for each thread. */
    const gpu_work &work = *(const gpu_work *)__builtin_amdgcn_kernarg_segment_ptr();
    (void)argument;
#else
    const gpu_work &work = argument;
#endif
    if (!work.live || blockIdx.x < work.live->blocks)
        program(find_block(work));
}

const void *gpu_program_entry(gpu_program program)
{
    /* In the order of the enum. */
    static void (*const entries[PROGRAM_COUNT])(gpu_work) = {
        run<attention<PRODUCT_TILE>, 2>,
        run<attention<ATTENTION_MAX_HEAD_SIZE>>,
        run<cast, 6>,
        run<chain, 3>,
        run<clear_summaries>,
        run<cumsum>,
        run<depthwise_conv>,
        run<elementwise>,
        run<embedding, 3>,
        run<formula, 4>,
        run<gather, 6>,
        run<layer_norm, 3>,
        run<pointwise_product, 4>,
        run<pool>,
        run<range>,
        run<reduce, 4>,
        run<softmax, 3>,
        run<tiled_conv>,
        run<tiled_product, 2>,
#ifndef __HIP_PLATFORM_AMD__
        run<mma_attention<32, MMA_QUERIES, 32, false>, 2>,
        run<mma_attention<64, MMA_QUERIES, 32, false>, 2>,
        run<mma_attention<128, MMA_QUERIES, 32, false>>,
        run<mma_attention<16, MMA_QUERIES, 32, true>, 3>,
        run<mma_attention<32, MMA_QUERIES, 32, true>, 3>,
        run<mma_attention<64, MMA_QUERIES, 64, true>, 2>,
        run<mma_attention<64, MMA_TALL_QUERIES, 64, true>>,
        run<mma_attention<128, MMA_QUERIES, 32, true>>,
#endif
    };
    return (const void *)entries[program];
}
