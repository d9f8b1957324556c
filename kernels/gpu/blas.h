/* blas.h: products by the vendor's library, which each back end wraps in its own folder. */
#pragma once

#include "kernels/gpu/gemm.h"
#include "kernels/gpu/vendor.h"

/* What NVIDIA advises for Hopper. */
#define BLAS_WORKSPACE_BYTES ((size_t)32 << 20)

/* For the current device, and for any number of threads. NULL if the library cannot be used. */
struct blas *blas_create(void);
void blas_destroy(struct blas *blas);

/* Enqueues the product, with all sums in f32 and no TF32. ST_UNSUPPORTED means that the library has
 * no way to, and that nothing was enqueued. The workspace is aligned as an allocation is. */
MUST_CHECK enum status blas_multiply(struct blas *blas, const struct gemm *gemm, void *workspace,
                                     gpu_stream_handle stream, struct error *err);

/* Runs matmul or linear through the library, and by the tiled program where that cannot. */
MUST_CHECK enum status run_blas_product(const struct launch *launch, struct error *err);
