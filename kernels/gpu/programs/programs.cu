/* programs.cu: all device code, as one translation unit for nvcc or hipcc. */
#include "kernels/gpu/programs/attention.cuh"
#include "kernels/gpu/programs/chain.cuh"
#include "kernels/gpu/programs/elementwise.cuh"
#include "kernels/gpu/programs/formula.cuh"
#include "kernels/gpu/programs/layer_norm.cuh"
#include "kernels/gpu/programs/matmul.cuh"
#include "kernels/gpu/programs/rms_norm.cuh"
#include "kernels/gpu/programs/rope.cuh"
#include "kernels/gpu/programs/rows.cuh"
#include "kernels/gpu/programs/softmax.cuh"
#include "kernels/gpu/programs/window.cuh"
#if GPU_HAS_MMA_PROGRAMS
#include "kernels/gpu/programs/mma_attention.cuh"
#endif
