/* rocblas.c: a pretend rocBLAS, which hands its products to the pretend cuBLASLt.
 *
 * It is part of the emulated ROCm module, which a test can link to under the library's name. Like
 * rocBLAS on some GPUs, it has no products of BF16. Given no workspace, it takes its own as it
 * needs one, which a capture forbids. It says that a product of one column was slow. */
#include "kernels/rocm/rocblas.h"

#include <cublasLt.h>

#include <stdlib.h>

#include "tests/emulator/emulator.h"

struct rocblas_handle {
    cublasLtHandle_t gpu;
    cudaStream_t stream;
    void *workspace;
    size_t workspace_bytes;
};

rocblas_create_function rocblas_create_handle;
rocblas_destroy_function rocblas_destroy_handle;
rocblas_set_stream_function rocblas_set_stream;
rocblas_set_workspace_function rocblas_set_workspace;
rocblas_gemm_function rocblas_gemm_strided_batched_ex;

enum rocblas_status rocblas_create_handle(struct rocblas_handle **out)
{
    cublasLtHandle_t gpu;
    if (cublasLtCreate(&gpu) != CUBLAS_STATUS_SUCCESS)
        return ROCBLAS_INTERNAL_ERROR;

    *out = malloc(sizeof **out);
    if (!*out)
        return ROCBLAS_MEMORY_ERROR;
    **out = (struct rocblas_handle){.gpu = gpu};
    return ROCBLAS_SUCCESS;
}

enum rocblas_status rocblas_destroy_handle(struct rocblas_handle *handle)
{
    free(handle);
    return ROCBLAS_SUCCESS;
}

enum rocblas_status rocblas_set_stream(struct rocblas_handle *handle, gpu_stream_handle stream)
{
    handle->stream = stream;
    return ROCBLAS_SUCCESS;
}

enum rocblas_status rocblas_set_workspace(struct rocblas_handle *handle, void *memory,
                                          size_t size_bytes)
{
    handle->workspace = memory;
    handle->workspace_bytes = size_bytes;
    return ROCBLAS_SUCCESS;
}

/* Of a matrix that is [rows,columns] once the operation is applied. */
static struct lt_descriptor layout_of(enum rocblas_operation operation, int rows, int columns,
                                      enum rocblas_type type, int leading, int64_t stride,
                                      int batch)
{
    bool is_transposed = operation == ROCBLAS_TRANSPOSED;
    struct lt_descriptor layout = {
        .dtype = type == ROCBLAS_F16 ? DT_F16 : DT_F32,
        .rows = is_transposed ? columns : rows,
        .columns = is_transposed ? rows : columns,
        .leading = leading,
    };
    layout.values[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT].number = batch;
    layout.values[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET].number = stride;
    return layout;
}

enum rocblas_status rocblas_gemm_strided_batched_ex(
    struct rocblas_handle *handle, enum rocblas_operation on_a, enum rocblas_operation on_b, int m,
    int n, int k, const void *alpha, const void *a, enum rocblas_type a_type, int a_leading,
    int64_t a_stride, const void *b, enum rocblas_type b_type, int b_leading, int64_t b_stride,
    const void *beta, const void *c, enum rocblas_type c_type, int c_leading, int64_t c_stride,
    void *d, enum rocblas_type d_type, int d_leading, int64_t d_stride, int batch,
    enum rocblas_type sum_type, int algorithm, int32_t solution, uint32_t flags)
{
    if (a_type == ROCBLAS_BF16)
        return ROCBLAS_NOT_IMPLEMENTED;
    if (!handle->workspace && emulator_forbid_capture() != cudaSuccess)
        return ROCBLAS_MEMORY_ERROR;

    struct lt_descriptor of_a = layout_of(on_a, m, k, a_type, a_leading, a_stride, batch);
    struct lt_descriptor of_b = layout_of(on_b, k, n, b_type, b_leading, b_stride, batch);
    struct lt_descriptor of_d =
        layout_of(ROCBLAS_AS_IT_IS, m, n, d_type, d_leading, d_stride, batch);
    bool is_c_like_d = c_type == d_type && c_leading == d_leading && c_stride == d_stride;
    bool is_valid = of_a.leading >= of_a.rows && of_b.leading >= of_b.rows && d_leading >= m &&
                    a_type == b_type && sum_type == ROCBLAS_F32 && !algorithm && !solution &&
                    !flags;
    if (!is_c_like_d || !is_valid)
        return ROCBLAS_INTERNAL_ERROR;

    struct lt_descriptor operation = {.compute = CUBLAS_COMPUTE_32F};
    operation.values[CUBLASLT_MATMUL_DESC_TRANSA].number = on_a == ROCBLAS_TRANSPOSED;
    operation.values[CUBLASLT_MATMUL_DESC_TRANSB].number = on_b == ROCBLAS_TRANSPOSED;
    cublasStatus_t result =
        cublasLtMatmul(handle->gpu, &operation, alpha, a, &of_a, b, &of_b, beta, c, &of_d, d, &of_d,
                       &(cublasLtMatmulAlgo_t){.alignments = {1, 1, 1}}, handle->workspace,
                       handle->workspace_bytes, handle->stream);
    if (result != CUBLAS_STATUS_SUCCESS)
        return ROCBLAS_INTERNAL_ERROR;
    return n == 1 ? ROCBLAS_PERF_DEGRADED : ROCBLAS_SUCCESS;
}
