/* programs.cu: all device code, as one translation unit for nvcc or hipcc. */
#include "kernels/gpu/programs/attention.cuh"
#include "kernels/gpu/programs/elementwise.cuh"
#include "kernels/gpu/programs/product.cuh"
#include "kernels/gpu/programs/rows.cuh"
#include "kernels/gpu/programs/window.cuh"

template <void program(const block &)>
__global__ void __launch_bounds__(BLOCK_THREADS) run(const GPU_GRID_CONSTANT gpu_work work)
{
    if (!work.live || blockIdx.x < work.live->blocks)
        program(find_block(work));
}

const void *gpu_program_entry(gpu_program program)
{
    /* In the order of the enum. */
    static void (*const entries[])(gpu_work) = {
        run<attention>,   run<chain>,         run<cumsum>,     run<depthwise_conv>,
        run<elementwise>, run<gather>,        run<layer_norm>, run<pointwise_product>,
        run<pool>,        run<range>,         run<reduce>,     run<softmax>,
        run<tiled_conv>,  run<tiled_product>,
    };
    static_assert(sizeof entries / sizeof *entries == PROGRAM_COUNT);
    return (const void *)entries[program];
}
