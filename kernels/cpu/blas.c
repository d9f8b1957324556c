#include "kernels/cpu/blas.h"

#include <cblas.h>
#include <dlfcn.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <strings.h>

#include "base/log.h"
#include "base/macros.h"

#define LIBRARY "libopenblas.so.0"

struct openblas {
    __typeof__(cblas_sgemm) *sgemm;
    __typeof__(cblas_dgemm) *dgemm;
    bool is_tuned;
};

/* As it loads, OpenBLAS starts a thread for each other processor that the loading thread may use.
 * Showing it one keeps them from starting, which setenv() cannot do safely among threads. */
static void *load_without_threads(void)
{
    cpu_set_t allowed;
    cpu_set_t current;
    CPU_ZERO(&current);
    CPU_SET((size_t)sched_getcpu(), &current);

    bool is_confined = sched_getaffinity(0, sizeof allowed, &allowed) == 0 &&
                       sched_setaffinity(0, sizeof current, &current) == 0;
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (is_confined)
        sched_setaffinity(0, sizeof allowed, &allowed);
    return library;
}

/* The library stays loaded: it keeps buffers for the life of the process. */
enum status blas_open(struct openblas **out, struct error *err)
{
    *out = NULL;
    void *library = load_without_threads();
    if (!library) {
        log_warning("products of FP64 will be slow: %s", dlerror());
        return ST_OK;
    }

    __typeof__(openblas_get_num_threads) *get_threads = dlsym(library, "openblas_get_num_threads");
    __typeof__(openblas_set_num_threads) *set_threads = dlsym(library, "openblas_set_num_threads");
    __typeof__(openblas_get_corename) *core_name = dlsym(library, "openblas_get_corename");
    struct openblas blas = {dlsym(library, "cblas_sgemm"), dlsym(library, "cblas_dgemm"), false};
    if (!get_threads || !set_threads || !core_name || !blas.sgemm || !blas.dgemm)
        return fail(err, ST_INTERNAL, "%s lacks the functions of OpenBLAS", LIBRARY);

    if (get_threads() != 1)
        set_threads(1);
    blas.is_tuned = strcasecmp(core_name(), "Prescott") != 0;

    *out = malloc(sizeof **out);
    if (!*out)
        return fail_no_memory(err);
    **out = blas;
    return ST_OK;
}

void blas_close(struct openblas *blas)
{
    free(blas);
}

static bool is_row_major(const struct block *block)
{
    return block->step == 1 && block->stride >= MAX(block->columns, 1) && block->stride <= INT_MAX;
}

bool blas_accepts(const struct openblas *blas, const struct block *block)
{
    struct block transposed = block_transposed(*block);
    return blas && (block->dtype == DT_F64 || (block->dtype == DT_F32 && blas->is_tuned)) &&
           (is_row_major(block) || is_row_major(&transposed));
}

struct blas_operand {
    enum CBLAS_TRANSPOSE transpose;
    int leading;
};

static struct blas_operand operand_of(const struct block *block)
{
    return is_row_major(block) ? (struct blas_operand){CblasNoTrans, (int)block->stride}
                               : (struct blas_operand){CblasTrans, (int)block->step};
}

void blas_multiply(const struct openblas *blas, struct block a, struct block b, struct block c)
{
    if (!is_row_major(&c)) {
        struct block first = block_transposed(b);
        b = block_transposed(a);
        a = first;
        c = block_transposed(c);
    }

    struct blas_operand left = operand_of(&a);
    struct blas_operand right = operand_of(&b);
    int m = (int)c.rows;
    int n = (int)c.columns;
    int k = (int)a.columns;
    if (c.dtype == DT_F32)
        blas->sgemm(CblasRowMajor, left.transpose, right.transpose, m, n, k, 1, a.data,
                    left.leading, b.data, right.leading, 0, c.data, (int)c.stride);
    else
        blas->dgemm(CblasRowMajor, left.transpose, right.transpose, m, n, k, 1, a.data,
                    left.leading, b.data, right.leading, 0, c.data, (int)c.stride);
}
