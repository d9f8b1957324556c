/* cublaslt.c: kernels/gpu/blas.h on cuBLASLt.
 *
 * Descriptors live on the stack, so a product allocates nothing. The library caches its choices of
 * algorithm. */
#include <cublasLt.h>

#include "kernels/gpu/blas.h"

/* The most that any algorithm asks for. */
#define MAX_ALIGNMENT_BYTES 256U

#define TRY_LT(call)                              \
    do {                                          \
        cublasStatus_t try_result_ = (call);      \
        if (try_result_ != CUBLAS_STATUS_SUCCESS) \
            return try_result_;                   \
    } while (0)

/* Each of the three kinds of descriptor has a setter of this form. */
#define SET(kind, descriptor, attribute, type, value) \
    cublasLt##kind##SetAttribute(descriptor, CUBLASLT_##attribute, &(type){value}, sizeof(type))

static const cudaDataType data_types[DT_COUNT] = {
    [DT_F16] = CUDA_R_16F,
    [DT_BF16] = CUDA_R_16BF,
    [DT_F32] = CUDA_R_32F,
};

struct descriptors {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a, b, d;
    cublasLtMatmulPreferenceOpaque_t preference;
};

struct blas *blas_create(void)
{
    cublasLtHandle_t handle;
    return cublasLtCreate(&handle) == CUBLAS_STATUS_SUCCESS ? (struct blas *)handle : NULL;
}

void blas_destroy(struct blas *blas)
{
    cublasLtDestroy((cublasLtHandle_t)blas);
}

static int32_t operation_on(const struct gemm_matrix *matrix)
{
    return matrix->is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

static cublasStatus_t set_operation(cublasLtMatmulDesc_t operation, const struct gemm *gemm)
{
    TRY_LT(cublasLtMatmulDescInit(operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    TRY_LT(SET(MatmulDesc, operation, MATMUL_DESC_TRANSA, int32_t, operation_on(&gemm->a)));
    TRY_LT(SET(MatmulDesc, operation, MATMUL_DESC_TRANSB, int32_t, operation_on(&gemm->b)));
    if (!gemm->bias)
        return CUBLAS_STATUS_SUCCESS;

    TRY_LT(SET(MatmulDesc, operation, MATMUL_DESC_EPILOGUE, uint32_t, CUBLASLT_EPILOGUE_BIAS));
    return SET(MatmulDesc, operation, MATMUL_DESC_BIAS_POINTER, const void *, gemm->bias);
}

static cublasStatus_t set_layout(cublasLtMatrixLayout_t layout, const struct gemm_matrix *matrix,
                                 int64_t batch)
{
    TRY_LT(cublasLtMatrixLayoutInit(layout, data_types[matrix->dtype], (uint64_t)matrix->rows,
                                    (uint64_t)matrix->columns, matrix->leading));
    TRY_LT(SET(MatrixLayout, layout, MATRIX_LAYOUT_BATCH_COUNT, int32_t, (int32_t)batch));
    return SET(MatrixLayout, layout, MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
               matrix->batch_stride);
}

/* What every column of every matrix of the batch is aligned to. */
static uint32_t alignment_of(const struct gemm_matrix *matrix)
{
    uint64_t steps = (uint64_t)(matrix->leading | matrix->batch_stride) * dtype_size(matrix->dtype);
    uint32_t bits = (uint32_t)((uintptr_t)matrix->data | steps) | MAX_ALIGNMENT_BYTES;
    return bits & -bits;
}

static cublasStatus_t set_preference(cublasLtMatmulPreference_t preference, const struct gemm *gemm)
{
    TRY_LT(cublasLtMatmulPreferenceInit(preference));
    TRY_LT(SET(MatmulPreference, preference, MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
               BLAS_WORKSPACE_BYTES));

    /* The other ways to join the parts of a split K add them in the output's type. */
    TRY_LT(SET(MatmulPreference, preference, MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
               CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));

    TRY_LT(SET(MatmulPreference, preference, MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t,
               alignment_of(&gemm->a)));
    TRY_LT(SET(MatmulPreference, preference, MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t,
               alignment_of(&gemm->b)));
    TRY_LT(SET(MatmulPreference, preference, MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t,
               alignment_of(&gemm->d)));
    return SET(MatmulPreference, preference, MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t,
               alignment_of(&gemm->d));
}

static cublasStatus_t multiply(cublasLtHandle_t handle, const struct gemm *gemm, void *workspace,
                               cudaStream_t stream)
{
    struct descriptors all;
    TRY_LT(set_operation(&all.operation, gemm));
    TRY_LT(set_layout(&all.a, &gemm->a, gemm->batch));
    TRY_LT(set_layout(&all.b, &gemm->b, gemm->batch));
    TRY_LT(set_layout(&all.d, &gemm->d, gemm->batch));
    TRY_LT(set_preference(&all.preference, gemm));

    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    TRY_LT(cublasLtMatmulAlgoGetHeuristic(handle, &all.operation, &all.a, &all.b, &all.d, &all.d,
                                          &all.preference, 1, &best, &found));
    if (found == 0)
        return CUBLAS_STATUS_NOT_SUPPORTED;

    const float alpha = 1;
    const float beta = 0;
    return cublasLtMatmul(handle, &all.operation, &alpha, gemm->a.data, &all.a, gemm->b.data,
                          &all.b, &beta, gemm->d.data, &all.d, gemm->d.data, &all.d, &best.algo,
                          workspace, BLAS_WORKSPACE_BYTES, stream);
}

enum status blas_multiply(struct blas *blas, const struct gemm *gemm, void *workspace,
                          gpu_stream_handle stream, struct error *err)
{
    cublasStatus_t result = multiply((cublasLtHandle_t)blas, gemm, workspace, stream);
    if (result == CUBLAS_STATUS_SUCCESS)
        return ST_OK;

    /* Either is a refusal of these layouts, made before any work. */
    bool is_refused =
        result == CUBLAS_STATUS_NOT_SUPPORTED || result == CUBLAS_STATUS_INVALID_VALUE;
    return fail(err, is_refused ? ST_UNSUPPORTED : ST_INTERNAL, "cuBLASLt: %s",
                cublasLtGetStatusString(result));
}
