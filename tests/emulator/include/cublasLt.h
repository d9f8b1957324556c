/* cublasLt.h: the emulator's stand-in for as much of cuBLASLt as the module calls.
 *
 * Every descriptor is an array of attributes, so one setter serves all three kinds. */
#pragma once

#include <stdint.h>

#include <cuda_runtime_api.h>

#include "base/dtype.h"

typedef enum {
    CUBLAS_STATUS_SUCCESS,
    CUBLAS_STATUS_ALLOC_FAILED,
    CUBLAS_STATUS_INVALID_VALUE,
    CUBLAS_STATUS_ARCH_MISMATCH,
    CUBLAS_STATUS_NOT_SUPPORTED,
    CUBLAS_STATUS_EXECUTION_FAILED,
} cublasStatus_t;

typedef enum dtype cudaDataType;
#define CUDA_R_16F DT_F16
#define CUDA_R_16BF DT_BF16
#define CUDA_R_32F DT_F32

enum {
    CUBLAS_OP_N = 0,
    CUBLAS_OP_T = 1,
    CUBLAS_COMPUTE_32F = 1,
    CUBLAS_COMPUTE_32F_FAST_TF32 = 2,
    CUBLASLT_EPILOGUE_DEFAULT = 1,
    CUBLASLT_EPILOGUE_BIAS = 4,
    CUBLASLT_EPILOGUE_GELU = 32,
    CUBLASLT_EPILOGUE_GELU_BIAS = 36,
    CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 1,
};

enum lt_attribute {
    CUBLASLT_MATMUL_DESC_TRANSA,
    CUBLASLT_MATMUL_DESC_TRANSB,
    CUBLASLT_MATMUL_DESC_EPILOGUE,
    CUBLASLT_MATMUL_DESC_BIAS_POINTER,
    CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
    CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
    CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
    CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
    LT_ATTRIBUTE_COUNT,
};

typedef struct lt_descriptor {
    union {
        int64_t number;
        const void *pointer;
    } values[LT_ATTRIBUTE_COUNT];
    int compute;      /* an operation's */
    enum dtype dtype; /* these four are a layout's */
    int64_t rows, columns, leading;
} cublasLtMatmulDescOpaque_t, cublasLtMatrixLayoutOpaque_t, cublasLtMatmulPreferenceOpaque_t,
    *cublasLtMatmulDesc_t, *cublasLtMatrixLayout_t, *cublasLtMatmulPreference_t;

typedef const struct emulated_gpu *cublasLtHandle_t;

typedef struct {
    int64_t number;        /* from 0 */
    int64_t alignments[3]; /* that it needs of a, b and d */
    int64_t unused[4];
} cublasLtMatmulAlgo_t;

typedef struct {
    cublasLtMatmulAlgo_t algo;
    size_t workspaceSize;
    cublasStatus_t state;
} cublasLtMatmulHeuristicResult_t;

cublasStatus_t lt_init(struct lt_descriptor *descriptor, enum dtype dtype, uint64_t rows,
                       uint64_t columns, int64_t leading);
#define cublasLtMatrixLayoutInit lt_init
#define cublasLtMatmulPreferenceInit(descriptor) lt_init(descriptor, DT_NONE, 0, 0, 0)
cublasStatus_t cublasLtMatmulDescInit(cublasLtMatmulDesc_t operation, int compute,
                                      enum dtype scale);

cublasStatus_t lt_set(struct lt_descriptor *descriptor, enum lt_attribute attribute,
                      const void *value, size_t size_bytes);
#define cublasLtMatmulDescSetAttribute lt_set
#define cublasLtMatrixLayoutSetAttribute lt_set
#define cublasLtMatmulPreferenceSetAttribute lt_set

size_t cublasLtGetVersion(void);
const char *cublasLtGetStatusString(cublasStatus_t status);
cublasStatus_t cublasLtCreate(cublasLtHandle_t *out);
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle);

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t *results, int *found);

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                       cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                       cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                       const cublasLtMatmulAlgo_t *algo,
                                       cublasLtMatmulHeuristicResult_t *result);

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspace_bytes, cudaStream_t stream);
