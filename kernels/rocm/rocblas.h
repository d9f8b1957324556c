/* rocblas.h: as much of rocBLAS's binary interface as we call.
 *
 * It is declared here because the library is opened at run time, and need not be installed where
 * the module is built. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/gpu/vendor.h"

enum rocblas_status {
    ROCBLAS_SUCCESS = 0,
    ROCBLAS_NOT_IMPLEMENTED = 2,
    ROCBLAS_MEMORY_ERROR = 5,
    ROCBLAS_INTERNAL_ERROR = 6,
    ROCBLAS_PERF_DEGRADED = 7, /* the work is enqueued all the same */
    ROCBLAS_EXCLUDED_FROM_BUILD = 14,
    ROCBLAS_ARCH_MISMATCH = 15,
};

enum rocblas_operation {
    ROCBLAS_AS_IT_IS = 111,
    ROCBLAS_TRANSPOSED = 112,
};

enum rocblas_type {
    ROCBLAS_F16 = 150,
    ROCBLAS_F32 = 151,
    ROCBLAS_BF16 = 168,
};

struct rocblas_handle;

typedef enum rocblas_status rocblas_create_function(struct rocblas_handle **out);
typedef enum rocblas_status rocblas_destroy_function(struct rocblas_handle *handle);
typedef enum rocblas_status rocblas_set_stream_function(struct rocblas_handle *handle,
                                                        gpu_stream_handle stream);
typedef enum rocblas_status rocblas_set_workspace_function(struct rocblas_handle *handle,
                                                           void *memory, size_t size_bytes);

/* d = alpha * a @ b + beta * c. Zeros for the last three leave the choice to the library. */
typedef enum rocblas_status rocblas_gemm_function(
    struct rocblas_handle *handle, enum rocblas_operation on_a, enum rocblas_operation on_b, int m,
    int n, int k, const void *alpha, const void *a, enum rocblas_type a_type, int a_leading,
    int64_t a_stride, const void *b, enum rocblas_type b_type, int b_leading, int64_t b_stride,
    const void *beta, const void *c, enum rocblas_type c_type, int c_leading, int64_t c_stride,
    void *d, enum rocblas_type d_type, int d_leading, int64_t d_stride, int batch,
    enum rocblas_type sum_type, int algorithm, int32_t solution, uint32_t flags);
