/* matmul.c: products of two inputs.
 *
 * Each call takes one of three paths, by its own type, shape and strides alone: OpenBLAS for FP64
 * and for large FP32, our own blocked product for the other narrow types and sizes, and the
 * reference for FP64 that OpenBLAS cannot take. */
#include <limits.h>

#include "kernels/cpu/blas.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/gemm.h"
#include "kernels/reference/reference.h"

/* FP32 goes to OpenBLAS if m, n and k all reach this. Below, its packing costs too much. */
#define BLAS_LEAST_SIZE 512

/* OpenBLAS packs its operands again for each tile of c, so tiles are large. */
#define BLAS_TILE_SIZE 512

enum status matmul_prepare(struct device *device, const struct call *signature, void **state,
                           struct error *err)
{
    (void)device;
    struct openblas *blas = NULL;
    if (signature->out[0].dtype == DT_F32 || signature->out[0].dtype == DT_F64)
        TRY(blas_open(&blas, err));
    *state = blas;
    return ST_OK;
}

void matmul_release(struct device *device, void *state)
{
    (void)device;
    blas_close(state);
}

static struct cpu_gemm describe(const struct share *share, int64_t position)
{
    const struct call *call = share->call;
    struct tensor a = broadcast_batches(&call->in[0], &call->out[0]);
    struct tensor b = broadcast_batches(&call->in[1], &call->out[0]);
    return (struct cpu_gemm){block_of_tensor(&a, position),
                             block_of_tensor(&b, position),
                             block_of_tensor(&call->out[0], position),
                             row_at(&call->in[2], 0),
                             call->attrs->product.activation,
                             .is_packed = false};
}

static bool suits_blas(const struct openblas *blas, const struct cpu_gemm *gemm)
{
    int64_t k = gemm->a.columns;
    int64_t least = gemm->c.dtype == DT_F64 ? 1 : BLAS_LEAST_SIZE;
    return gemm->c.rows >= least && gemm->c.columns >= least && k >= least && k <= INT_MAX &&
           blas_accepts(blas, &gemm->a) && blas_accepts(blas, &gemm->b) &&
           blas_accepts(blas, &gemm->c);
}

static int64_t tile_count(const struct block *c)
{
    return DIV_CEIL(c->rows, BLAS_TILE_SIZE) * DIV_CEIL(c->columns, BLAS_TILE_SIZE);
}

/* Applies the bias, from `column` on, and the activation to one row of a tile. */
static void finish_row(const struct share *share, const struct cpu_gemm *gemm, struct block row,
                       int64_t column)
{
    if (row.dtype == DT_F32) {
        float *scratch = share->scratch;
        const float *bias = row_read(share->isa, &gemm->bias, column, row.columns, scratch);
        struct block y = block_read(share->isa, row, scratch + BLAS_TILE_SIZE);
        share->isa->map(&(struct row_map){gemm->activation, y.data, y.data, bias, 1}, y.columns);
        block_copy(share->isa, row, y);
        return;
    }

    for (int64_t j = 0; j < row.columns; j++) {
        double *y = (double *)row.data + j * row.step;
        double bias = gemm->bias.dtype == DT_NONE ? 0 : row_load(&gemm->bias, column + j);
        *y = apply_real(gemm->activation, *y + bias, 0);
    }
}

static void compute_tile(const struct share *share, const struct cpu_gemm *gemm, int64_t tile)
{
    int64_t tiles_across = DIV_CEIL(gemm->c.columns, BLAS_TILE_SIZE);
    int64_t row = tile / tiles_across * BLAS_TILE_SIZE;
    int64_t column = tile % tiles_across * BLAS_TILE_SIZE;

    struct block c = block_part(gemm->c, row, column, BLAS_TILE_SIZE, BLAS_TILE_SIZE);
    blas_multiply(share->state, block_part(gemm->a, row, 0, c.rows, gemm->a.columns),
                  block_part(gemm->b, 0, column, gemm->b.rows, c.columns), c);

    if (gemm->bias.dtype != DT_NONE || gemm->activation != FN_COPY)
        for (int64_t i = 0; i < c.rows; i++)
            finish_row(share, gemm, block_part(c, i, 0, 1, c.columns), column);
}

static struct workload measure(const struct share *whole)
{
    struct cpu_gemm gemm = describe(whole, 0);
    int64_t elements = shape_elements(&whole->call->out[0].shape);
    int64_t batches = elements / (gemm.c.rows * gemm.c.columns);
    double cost = (double)elements * ((double)gemm.a.columns + ELEMENT_COST);

    int64_t units = 1;
    if (suits_blas(whole->state, &gemm))
        units = batches * tile_count(&gemm.c);
    else if (gemm.c.dtype != DT_F64)
        units = batches * gemm_measure(whole, gemm.c.rows, &gemm.b, NULL).units;
    return (struct workload){units, .unit_cost = cost / (double)units};
}

static void compute(const struct share *share)
{
    struct cpu_gemm gemm = describe(share, 0);
    if (suits_blas(share->state, &gemm)) {
        int64_t tiles = tile_count(&gemm.c);
        for (int64_t unit = share->begin; unit < share->end; unit++) {
            gemm = describe(share, unit / tiles);
            compute_tile(share, &gemm, unit % tiles);
        }
    } else if (gemm.c.dtype != DT_F64) {
        gemm_compute(share, describe);
    } else {
        reference_matmul(share->call);
    }
}

enum status matmul_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}
