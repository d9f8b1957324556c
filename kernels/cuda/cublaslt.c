/* cublaslt.c: kernels/gpu/blas.h on cuBLASLt.
 *
 * Descriptors live on the stack, so a product allocates nothing. The library caches its choices of
 * algorithm. */
#include <cublasLt.h>

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "kernels/gpu/blas.h"
#include "kernels/gpu/gpu.h"

/* The most that any algorithm asks for. */
#define MAX_ALIGNMENT_BYTES 256U

#define MAX_CANDIDATES 16

#define TRY_LT(call)                              \
    do {                                          \
        cublasStatus_t try_result_ = (call);      \
        if (try_result_ != CUBLAS_STATUS_SUCCESS) \
            return try_result_;                   \
    } while (0)

/* Each of the three kinds of descriptor has a setter of this form. */
#define SET(kind, descriptor, attribute, type, value) \
    cublasLt##kind##SetAttribute(descriptor, CUBLASLT_##attribute, &(type){value}, sizeof(type))

const char gpu_back_end[] = "cuda";
const bool blas_has_epilogues = true;

_Static_assert(sizeof(cublasLtMatmulAlgo_t) == sizeof(struct blas_algorithm), "they are copied");

/* Without a bias, and with one. */
static const uint32_t epilogues[FN_COUNT][2] = {
    [FN_COPY] = {CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS},
    [FN_GELU_TANH] = {CUBLASLT_EPILOGUE_GELU, CUBLASLT_EPILOGUE_GELU_BIAS},
};

static const cudaDataType data_types[DT_COUNT] = {
    [DT_F16] = CUDA_R_16F,
    [DT_BF16] = CUDA_R_16BF,
    [DT_F32] = CUDA_R_32F,
};

struct descriptors {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a, b, d;
};

struct blas {
    cublasLtHandle_t handle;
    cudaStream_t stream;
};

uint64_t blas_version(void)
{
    return cublasLtGetVersion();
}

struct blas *blas_create(gpu_stream_handle stream)
{
    struct blas *blas = malloc(sizeof *blas);
    if (!blas || cublasLtCreate(&blas->handle) != CUBLAS_STATUS_SUCCESS) {
        free(blas);
        return NULL;
    }
    blas->stream = stream;
    return blas;
}

void blas_destroy(struct blas *blas)
{
    cublasLtDestroy(blas->handle);
    free(blas);
}

static int32_t operation_on(const struct gemm_matrix *matrix)
{
    return matrix->is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

static cublasStatus_t set_operation(cublasLtMatmulDesc_t operation, const struct gemm *gemm)
{
    TRY_LT(cublasLtMatmulDescInit(
        operation, gemm->allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
        CUDA_R_32F));
    TRY_LT(SET(MatmulDesc, operation, MATMUL_DESC_TRANSA, int32_t, operation_on(&gemm->a)));
    TRY_LT(SET(MatmulDesc, operation, MATMUL_DESC_TRANSB, int32_t, operation_on(&gemm->b)));
    TRY_LT(SET(MatmulDesc, operation, MATMUL_DESC_EPILOGUE, uint32_t,
               epilogues[gemm->activation][gemm->bias != NULL]));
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

static cublasStatus_t describe(struct descriptors *all, const struct gemm *gemm)
{
    TRY_LT(set_operation(&all->operation, gemm));
    TRY_LT(set_layout(&all->a, &gemm->a, gemm->batch));
    TRY_LT(set_layout(&all->b, &gemm->b, gemm->batch));
    return set_layout(&all->d, &gemm->d, gemm->batch);
}

/* `count` says how many are wanted, and then how many there are, which is at least one. */
static cublasStatus_t suggest(struct blas *blas, const struct gemm *gemm, struct descriptors *all,
                              cublasLtMatmulHeuristicResult_t *results, int *count)
{
    cublasLtMatmulPreferenceOpaque_t preference;
    TRY_LT(set_preference(&preference, gemm));

    int listed;
    TRY_LT(cublasLtMatmulAlgoGetHeuristic(blas->handle, &all->operation, &all->a, &all->b, &all->d,
                                          &all->d, &preference, *count, results, &listed));
    *count = 0;
    for (int i = 0; i < listed; i++)
        if (results[i].state == CUBLAS_STATUS_SUCCESS)
            results[(*count)++] = results[i];
    return *count > 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

size_t blas_candidates(struct blas *blas, const struct gemm *gemm, struct blas_algorithm *out,
                       size_t limit)
{
    struct descriptors all;
    cublasLtMatmulHeuristicResult_t results[MAX_CANDIDATES];
    int count = (int)MIN(limit, MAX_CANDIDATES);
    if (describe(&all, gemm) != CUBLAS_STATUS_SUCCESS ||
        suggest(blas, gemm, &all, results, &count) != CUBLAS_STATUS_SUCCESS)
        return 0;

    for (int i = 0; i < count; i++)
        memcpy(&out[i], &results[i].algo, sizeof *out);
    return (size_t)count;
}

/* The library does not take these layouts, and has enqueued nothing. */
static bool is_refusal(cublasStatus_t result)
{
    return result == CUBLAS_STATUS_NOT_SUPPORTED || result == CUBLAS_STATUS_INVALID_VALUE ||
           result == CUBLAS_STATUS_ARCH_MISMATCH;
}

static cublasStatus_t launch(struct blas *blas, const struct gemm *gemm, struct descriptors *all,
                             const cublasLtMatmulAlgo_t *algorithm, void *workspace)
{
    const float alpha = 1;
    const float beta = 0;
    return cublasLtMatmul(blas->handle, &all->operation, &alpha, gemm->a.data, &all->a,
                          gemm->b.data, &all->b, &beta, gemm->d.data, &all->d, gemm->d.data,
                          &all->d, algorithm, workspace, BLAS_WORKSPACE_BYTES, blas->stream);
}

/* It was timed on other rows of the same bucket. The check alone does not promise that it runs. */
static cublasStatus_t launch_wanted(struct blas *blas, const struct gemm *gemm,
                                    struct descriptors *all, const struct blas_algorithm *wanted,
                                    void *workspace)
{
    cublasLtMatmulAlgo_t algorithm;
    cublasLtMatmulHeuristicResult_t needs;
    memcpy(&algorithm, wanted, sizeof algorithm);
    if (cublasLtMatmulAlgoCheck(blas->handle, &all->operation, &all->a, &all->b, &all->d, &all->d,
                                &algorithm, &needs) != CUBLAS_STATUS_SUCCESS ||
        needs.workspaceSize > BLAS_WORKSPACE_BYTES)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    return launch(blas, gemm, all, &algorithm, workspace);
}

static cublasStatus_t multiply(struct blas *blas, const struct gemm *gemm,
                               const struct blas_algorithm *wanted, void *workspace)
{
    struct descriptors all;
    TRY_LT(describe(&all, gemm));
    if (wanted) {
        cublasStatus_t result = launch_wanted(blas, gemm, &all, wanted, workspace);
        if (!is_refusal(result))
            return result;
    }

    cublasLtMatmulHeuristicResult_t favourite;
    TRY_LT(suggest(blas, gemm, &all, &favourite, &(int){1}));
    return launch(blas, gemm, &all, &favourite.algo, workspace);
}

enum status blas_multiply(struct blas *blas, const struct gemm *gemm,
                          const struct blas_algorithm *algorithm, void *workspace,
                          struct error *err)
{
    cublasStatus_t result = multiply(blas, gemm, algorithm, workspace);
    if (result == CUBLAS_STATUS_ALLOC_FAILED)
        return fail(err, ST_UNAVAILABLE, "cuBLASLt: out of memory");
    if (result == CUBLAS_STATUS_SUCCESS)
        return ST_OK;
    return fail(err, is_refusal(result) ? ST_UNSUPPORTED : ST_INTERNAL, "cuBLASLt: %s",
                cublasLtGetStatusString(result));
}
