/* blas.h: OpenBLAS, with its own threads off.
 *
 * It is loaded by the first matmul to be prepared, so a daemon that serves none pays for it in
 * neither start-up time nor memory. Any thread may use it. */
#pragma once

#include "kernels/cpu/block.h"

struct openblas;

/* Leaves NULL, and no error, if the library is not installed. */
MUST_CHECK enum status blas_open(struct openblas **out, struct error *err);
void blas_close(struct openblas *blas);

/* Whether blas_multiply() takes blocks of this type and these strides. FP32 is refused where the
 * library has not recognised the processor, since our own kernels are then far faster. */
bool blas_accepts(const struct openblas *blas, const struct block *block);

/* c = a @ b. How it rounds depends on the sizes, so they must follow from one call's shape alone.
 */
void blas_multiply(const struct openblas *blas, struct block a, struct block b, struct block c);
