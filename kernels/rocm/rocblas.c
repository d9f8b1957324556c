/* rocblas.c: kernels/gpu/blas.h on rocBLAS, where that is installed.
 *
 * The library has no epilogues, and picks its own algorithms. Once it is loaded it stays. */
#include "kernels/rocm/rocblas.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "base/macros.h"
#include "kernels/gpu/blas.h"
#include "kernels/gpu/gpu.h"

#define QUOTED(name) #name
#define NAME_OF(function) QUOTED(function)

const char gpu_back_end[] = "rocm";
const bool blas_has_epilogues = false;

/* The first comes with the headers. The others are of ROCm 7, 6 and 5. */
static const char *const library_names[] = {
    "librocblas.so", "librocblas.so.5", "librocblas.so.4", "librocblas.so.3", "librocblas.so.0",
};

static const enum rocblas_type types[DT_COUNT] = {
    [DT_F16] = ROCBLAS_F16,
    [DT_BF16] = ROCBLAS_BF16,
    [DT_F32] = ROCBLAS_F32,
};

struct blas {
    struct rocblas_handle *handle;
    rocblas_destroy_function *destroy;
    rocblas_set_workspace_function *set_workspace;
    rocblas_gemm_function *gemm;
};

uint64_t blas_version(void)
{
    return 0;
}

/* One from another release of ROCm loads a second runtime, to which our streams mean nothing. */
static bool shares_our_runtime(void *library)
{
    void *theirs = dlsym(library, NAME_OF(GPU(SetDevice)));
    return !theirs || theirs == (void *)GPU(SetDevice);
}

static void *open_library(void)
{
    for (size_t i = 0; i < COUNT_OF(library_names); i++) {
        void *library = dlopen(library_names[i], RTLD_NOW | RTLD_LOCAL);
        if (library && shares_our_runtime(library))
            return library;
    }
    return NULL;
}

static bool start(struct blas *blas, gpu_stream_handle stream)
{
    void *library = open_library();
    if (!library)
        return false;

    rocblas_create_function *create = dlsym(library, "rocblas_create_handle");
    rocblas_set_stream_function *set_stream = dlsym(library, "rocblas_set_stream");
    blas->destroy = dlsym(library, "rocblas_destroy_handle");
    blas->set_workspace = dlsym(library, "rocblas_set_workspace");
    blas->gemm = dlsym(library, "rocblas_gemm_strided_batched_ex");
    return create && set_stream && blas->destroy && blas->set_workspace && blas->gemm &&
           create(&blas->handle) == ROCBLAS_SUCCESS &&
           set_stream(blas->handle, stream) == ROCBLAS_SUCCESS;
}

struct blas *blas_create(gpu_stream_handle stream)
{
    struct blas *blas = calloc(1, sizeof *blas);
    if (blas && !start(blas, stream)) {
        blas_destroy(blas);
        return NULL;
    }
    return blas;
}

void blas_destroy(struct blas *blas)
{
    if (blas->handle)
        blas->destroy(blas->handle);
    free(blas);
}

size_t blas_candidates(struct blas *blas, const struct gemm *gemm, struct blas_algorithm *out,
                       size_t limit)
{
    (void)blas, (void)gemm, (void)out, (void)limit;
    return 0;
}

static enum rocblas_operation operation_on(const struct gemm_matrix *matrix)
{
    return matrix->is_transposed ? ROCBLAS_TRANSPOSED : ROCBLAS_AS_IT_IS;
}

/* Every matrix is these four arguments. */
#define MATRIX(matrix) \
    (matrix).data, types[(matrix).dtype], (int)(matrix).leading, (matrix).batch_stride

static enum rocblas_status multiply(struct blas *blas, const struct gemm *gemm, void *workspace)
{
    /* The library may free a workspace of its own for a larger one, while graphs point into it. */
    enum rocblas_status result = blas->set_workspace(blas->handle, workspace, BLAS_WORKSPACE_BYTES);
    if (result != ROCBLAS_SUCCESS)
        return result;

    const float alpha = 1;
    const float beta = 0;
    int64_t depth = gemm->a.is_transposed ? gemm->a.rows : gemm->a.columns;
    return blas->gemm(blas->handle, operation_on(&gemm->a), operation_on(&gemm->b),
                      (int)gemm->d.rows, (int)gemm->d.columns, (int)depth, &alpha, MATRIX(gemm->a),
                      MATRIX(gemm->b), &beta, MATRIX(gemm->d), MATRIX(gemm->d), (int)gemm->batch,
                      ROCBLAS_F32, 0, 0, 0);
}

enum status blas_multiply(struct blas *blas, const struct gemm *gemm,
                          const struct blas_algorithm *algorithm, void *workspace,
                          struct error *err)
{
    (void)algorithm;
    enum rocblas_status result = multiply(blas, gemm, workspace);
    if (result == ROCBLAS_SUCCESS || result == ROCBLAS_PERF_DEGRADED)
        return ST_OK;
    if (result == ROCBLAS_MEMORY_ERROR)
        return fail(err, ST_UNAVAILABLE, "rocBLAS: out of memory");

    bool is_refused = result == ROCBLAS_NOT_IMPLEMENTED || result == ROCBLAS_EXCLUDED_FROM_BUILD ||
                      result == ROCBLAS_ARCH_MISMATCH;
    return fail(err, is_refused ? ST_UNSUPPORTED : ST_INTERNAL, "rocBLAS: status %d", result);
}
