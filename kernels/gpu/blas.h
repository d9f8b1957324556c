/* blas.h: products by the vendor's library, which each back end wraps in its own folder. */
#pragma once

#include "kernels/gpu/gemm.h"
#include "kernels/gpu/vendor.h"

/* What NVIDIA advises for Hopper. */
#define BLAS_WORKSPACE_BYTES ((size_t)32 << 20)

/* One of the library's ways to compute a product. It holds no pointer, and may be kept for as long
 * as the GPU and the library's version stay the same. */
struct blas_algorithm {
    uint64_t words[8];
};

/* Whether the library can add a bias, and apply FN_GELU_TANH. */
extern const bool blas_has_epilogues;

uint64_t blas_version(void);

/* For one stream of the current device. NULL if the library cannot be used. */
struct blas *blas_create(gpu_stream_handle stream);
void blas_destroy(struct blas *blas);

/* Up to `limit` algorithms for the product, the library's own favourite first. */
size_t blas_candidates(struct blas *blas, const struct gemm *gemm, struct blas_algorithm *out,
                       size_t limit);

/* Enqueues the product, with all sums in f32. The library chooses if `algorithm` is NULL or does
 * not suit. ST_UNSUPPORTED means that it has no way to, and that nothing was enqueued. The
 * workspace is aligned as an allocation is. */
MUST_CHECK enum status blas_multiply(struct blas *blas, const struct gemm *gemm,
                                     const struct blas_algorithm *algorithm, void *workspace,
                                     struct error *err);

/* Runs matmul or linear through the library, and by the tiled program where that cannot. */
MUST_CHECK enum status run_blas_matmul(const struct launch *launch, struct error *err);
