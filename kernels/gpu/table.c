/* table.c: the GPU's kernels. Each of our own is one launch of one program, for all its calls. */
#include "base/macros.h"
#include "kernels/gpu/blas.h"
#include "kernels/gpu/gpu.h"
#include "kernels/gpu/ops/attention.h"
#include "kernels/gpu/ops/elementwise.h"
#include "kernels/gpu/ops/gather.h"
#include "kernels/gpu/ops/layer_norm.h"
#include "kernels/gpu/ops/matmul.h"
#include "kernels/gpu/ops/reduce.h"
#include "kernels/gpu/ops/rms_norm.h"
#include "kernels/gpu/ops/rope.h"
#include "kernels/gpu/ops/softmax.h"
#include "kernels/gpu/ops/window.h"

bool is_narrow_float(enum dtype dtype)
{
    return dtype_is_float(dtype) && dtype != DT_F64;
}

bool accepts_narrow_float(const struct call *signature)
{
    return is_narrow_float(signature->in[0].dtype);
}

const struct kernel gpu_kernels[] = {
    {"matmul", "outer", .accepts = accepts_outer_product, .run = run_outer_product},
    {"matmul", "blas", GPU_HAS_BLAS, accepts_narrow_float, .run = run_blas_matmul},
    {"matmul", "tiled", .accepts = accepts_narrow_float, .run = run_tiled_matmul},
    {"linear", "blas", GPU_HAS_BLAS, accepts_narrow_float, .run = run_blas_matmul},
    {"linear", "tiled", .accepts = accepts_narrow_float, .run = run_tiled_matmul},
    {"conv", "depthwise", .accepts = accepts_depthwise, .run = run_depthwise_conv},
    {"conv", "tiled", .accepts = accepts_narrow_float, .run = run_tiled_conv},
    {"conv_transpose", "tiled", .accepts = accepts_narrow_float, .run = run_conv_transpose},
    {"pool", "strided", .accepts = accepts_pool, .run = run_pool},
    {"attention", "mma", GPU_HAS_MMA, accepts_mma, .run = run_mma_attention},
    {"attention", "tiled", .accepts = accepts_narrow_float, .run = run_tiled_attention},
    {"softmax", "rows", .accepts = accepts_narrow_float, .run = run_softmax},
    {"layer_norm", "rows", .accepts = accepts_narrow_float, .run = run_layer_norm},
    {"rms_norm", "rows", .accepts = accepts_narrow_float, .run = run_rms_norm},
    {"rope", "heads", .accepts = accepts_narrow_float, .run = run_rope},
    {"embedding", "rows", .accepts = accepts_narrow_float, .run = run_embedding},
    {"reduce", "rows", .run = run_reduce},
    {"cumsum", "rows", .accepts = accepts_cumsum, .run = run_cumsum},
    {"elementwise", "copy", .accepts = accepts_copy, .run = run_copy},
    {"elementwise", "vectors", .accepts = accepts_arithmetic, .run = run_arithmetic},
    {"elementwise", "strided", .run = run_elementwise},
    {"chain", "vectors", .accepts = accepts_narrow_float, .run = run_chain},
    {"concat", "vectors", .run = run_concat},
    {"range", "strided", .run = run_range},
    {"gather", "vectors", .run = run_gather},
    {"gather_elements", "vectors", .run = run_gather_elements},
    {"gather_nd", "vectors", .run = run_gather_nd},
};
const size_t gpu_kernel_count = COUNT_OF(gpu_kernels);
