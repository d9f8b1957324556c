/* cublaslt.c: a plain column-major product, with the checks that cuBLASLt's manual describes.
 *
 * A broken rule is CUBLAS_STATUS_EXECUTION_FAILED, which the module does not fall back from, so
 * that it fails a test. The library may also find no algorithm, and this one finds none when an
 * output column is aligned to less than 4 bytes.
 *
 * It has three algorithms, which differ in how long events say that they take. The fastest passes
 * every check, and yet refuses to run on an odd number of columns over PICKY_COLUMNS. */
#include <cublasLt.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "tests/emulator/emulator.h"

/* The library's favourite is not the fastest. */
static const float algorithm_ms[] = {0.3F, 0.2F, 0.4F};

#define FASTEST 1
#define PICKY_COLUMNS 16

struct matrix {
    struct lt_descriptor layout;
    const void *data;
    bool is_transposed;
};

struct product {
    struct matrix a, b, d;
    const void *bias;
    int64_t epilogue;
    bool is_tf32;
    cublasLtMatmulAlgo_t algo;
};

size_t cublasLtGetVersion(void)
{
    return 1;
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_EXECUTION_FAILED ? "the arguments break a rule"
                                                    : "not supported";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *out)
{
    if (emulator_forbid_capture() != cudaSuccess)
        return CUBLAS_STATUS_EXECUTION_FAILED;

    *out = emulator_current_gpu();
    return (*out)->has_blas ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    emulator_journal("wait for the whole GPU");
    return handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t lt_init(struct lt_descriptor *descriptor, enum dtype dtype, uint64_t rows,
                       uint64_t columns, int64_t leading)
{
    *descriptor = (struct lt_descriptor){
        .dtype = dtype, .rows = (int64_t)rows, .columns = (int64_t)columns, .leading = leading};
    return leading >= descriptor->rows ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t cublasLtMatmulDescInit(cublasLtMatmulDesc_t operation, int compute, enum dtype scale)
{
    *operation = (struct lt_descriptor){.compute = compute, .dtype = scale};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t lt_set(struct lt_descriptor *descriptor, enum lt_attribute attribute,
                      const void *value, size_t size_bytes)
{
    bool is_wide = attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER ||
                   attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET ||
                   attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
    if (size_bytes != (is_wide ? sizeof(int64_t) : sizeof(int32_t)))
        return CUBLAS_STATUS_EXECUTION_FAILED;

    if (is_wide)
        memcpy(&descriptor->values[attribute], value, size_bytes);
    else
        descriptor->values[attribute].number = *(const int32_t *)value;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                       cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                       cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                       const cublasLtMatmulAlgo_t *algo,
                                       cublasLtMatmulHeuristicResult_t *result)
{
    bool types_agree = operation->dtype == DT_F32 && a->dtype == b->dtype && c->dtype == d->dtype &&
                       (d->dtype == a->dtype || d->dtype == DT_F32) &&
                       (operation->compute == CUBLAS_COMPUTE_32F || a->dtype == DT_F32);
    if (handle != emulator_current_gpu() || !types_agree ||
        (size_t)algo->number >= COUNT_OF(algorithm_ms))
        return CUBLAS_STATUS_EXECUTION_FAILED;

    result->workspaceSize = 0;
    result->state = CUBLAS_STATUS_SUCCESS;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t *results, int *found)
{
    if (wanted < 1)
        return CUBLAS_STATUS_EXECUTION_FAILED;

    cublasLtMatmulAlgo_t algo = {
        .alignments = {
            preference->values[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES].number,
            preference->values[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES].number,
            preference->values[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES].number,
        }};
    *found = algo.alignments[2] >= 4 ? MIN(wanted, (int)COUNT_OF(algorithm_ms)) : 0;
    for (int i = 0; i < *found; i++) {
        results[i] = (cublasLtMatmulHeuristicResult_t){.algo = algo};
        results[i].algo.number = i;
    }
    return cublasLtMatmulAlgoCheck(handle, operation, a, b, c, d, &algo, results);
}

/* These three see a matrix as the product does, after any transposition. */
static int64_t rows_of(const struct matrix *matrix)
{
    return matrix->is_transposed ? matrix->layout.columns : matrix->layout.rows;
}

static int64_t columns_of(const struct matrix *matrix)
{
    return matrix->is_transposed ? matrix->layout.rows : matrix->layout.columns;
}

static int64_t offset_of(const struct matrix *matrix, int64_t number, int64_t i, int64_t j)
{
    int64_t leading = matrix->layout.leading;
    return number * matrix->layout.values[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET].number +
           (matrix->is_transposed ? j + i * leading : i + j * leading);
}

static int64_t batch_of(const struct matrix *matrix)
{
    return matrix->layout.values[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT].number;
}

static double element(const struct matrix *matrix, int64_t number, int64_t i, int64_t j)
{
    return element_load_double(matrix->data, matrix->layout.dtype, offset_of(matrix, number, i, j));
}

/* TF32 has ten bits after the point. */
static double factor(const struct product *product, double value)
{
    int exponent;
    if (!product->is_tf32 || !isfinite(value))
        return value;
    double fraction = frexp(value, &exponent);
    return ldexp(rint(ldexp(fraction, 11)), exponent - 11);
}

static double activate(int64_t epilogue, double x)
{
    if (epilogue & CUBLASLT_EPILOGUE_GELU)
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    return x;
}

/* `b` is room for the whole of b, then for one row of a, as doubles. */
static void multiply_one(const struct product *product, int64_t number, double *b)
{
    const struct matrix *d = &product->d;
    int64_t depth = rows_of(&product->b);
    double *a = b + columns_of(d) * depth;
    for (int64_t i = 0; i < columns_of(d) * depth; i++)
        b[i] = factor(product, element(&product->b, number, i % depth, i / depth));

    for (int64_t i = 0; i < rows_of(d); i++) {
        for (int64_t k = 0; k < depth; k++)
            a[k] = factor(product, element(&product->a, number, i, k));

        for (int64_t j = 0; j < columns_of(d); j++) {
            double sum = product->bias ? element_load_double(product->bias, d->layout.dtype, i) : 0;
            for (int64_t k = 0; k < depth; k++)
                sum += a[k] * b[j * depth + k];
            element_store_double((void *)d->data, d->layout.dtype, offset_of(d, number, i, j),
                                 activate(product->epilogue, sum));
        }
    }
}

/* The matrices are on the device, and aligned as the heuristic was told. */
static bool is_placed(const struct matrix *matrix, int64_t alignment)
{
    size_t size = dtype_size(matrix->layout.dtype);
    int64_t last =
        offset_of(matrix, batch_of(matrix) - 1, rows_of(matrix) - 1, columns_of(matrix) - 1);
    return (uintptr_t)matrix->data % (uintptr_t)alignment == 0 &&
           emulator_is_on_device(matrix->data, (size_t)(last + 1) * size);
}

static bool is_valid(const struct product *product)
{
    const struct matrix *a = &product->a;
    const struct matrix *b = &product->b;
    const struct matrix *d = &product->d;
    return rows_of(a) == rows_of(d) && columns_of(b) == columns_of(d) &&
           columns_of(a) == rows_of(b) && batch_of(a) == batch_of(d) &&
           batch_of(b) == batch_of(d) && is_placed(a, product->algo.alignments[0]) &&
           is_placed(b, product->algo.alignments[1]) && is_placed(d, product->algo.alignments[2]);
}

static void multiply(const void *argument)
{
    const struct product *product = argument;
    if (!is_valid(product)) {
        emulator_lose_gpu();
        return;
    }

    emulator_spend_ms(algorithm_ms[product->algo.number]);
    emulator_journal("product rows=%" PRId64 " algorithm=%" PRId64 " epilogue=%" PRId64 " tf32=%d",
                     columns_of(&product->d), product->algo.number, product->epilogue,
                     product->is_tf32);

    double *room =
        calloc((size_t)((columns_of(&product->b) + 1) * rows_of(&product->b)), sizeof *room);
    if (!room)
        abort();

    for (int64_t number = 0; number < batch_of(&product->d); number++)
        multiply_one(product, number, room);
    free(room);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspace_bytes, cudaStream_t stream)
{
    struct product product = {
        .a = {*a_layout, a, operation->values[CUBLASLT_MATMUL_DESC_TRANSA].number == CUBLAS_OP_T},
        .b = {*b_layout, b, operation->values[CUBLASLT_MATMUL_DESC_TRANSB].number == CUBLAS_OP_T},
        .d = {*d_layout, d, false},
        .epilogue = operation->values[CUBLASLT_MATMUL_DESC_EPILOGUE].number,
        .is_tf32 = operation->compute == CUBLAS_COMPUTE_32F_FAST_TF32,
        .algo = *algo,
    };
    if (product.epilogue & CUBLASLT_EPILOGUE_BIAS)
        product.bias = operation->values[CUBLASLT_MATMUL_DESC_BIAS_POINTER].pointer;

    if (algo->number == FASTEST && d_layout->columns > PICKY_COLUMNS && d_layout->columns % 2 != 0)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (algo->number == 0 && emulator_has_fault("spoilt"))
        emulator_spoil_capture();

    bool is_plain =
        *(const float *)alpha == 1 && *(const float *)beta == 0 && c == d && c_layout == d_layout;
    bool is_enqueued =
        handle == emulator_current_gpu() && is_plain && is_valid(&product) &&
        (workspace_bytes == 0 || emulator_is_on_device(workspace, workspace_bytes)) &&
        emulator_enqueue(stream, multiply, &product, sizeof product) == cudaSuccess;
    return is_enqueued ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
