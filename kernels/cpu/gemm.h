/* gemm.h: the blocked product behind linear and matmul.
 *
 * c is cut into blocks of rows, and each of those into panels as wide as the register tile. The
 * sum for an element runs in order of k, in parts of a fixed depth. Its bits therefore depend on
 * neither the number of rows nor the way that the panels are shared out. */
#pragma once

#include "kernels/cpu/block.h"
#include "kernels/cpu/stream.h"

/* c = activation(a @ b + bias), for one matrix of a batch. */
struct gemm {
    struct block a, b, c;
    struct row bias; /* may be absent */
    enum function activation;
    bool is_packed; /* b's data is as gemm_pack() leaves it, and its strides mean nothing */
};

/* The units of one [m,k] @ [k,n]. */
struct workload gemm_measure(const struct isa *isa, int64_t m, int64_t k, int64_t n);

/* Computes a share of a batch of products of one size. `describe` gives each product. */
void gemm_compute(const struct share *share,
                  struct gemm (*describe)(const struct share *share, int64_t position));

/* Packed, b is its panels one after the other, each a dense [k, columns] of b's own type. */
size_t gemm_packed_bytes(const struct block *b);
void gemm_pack(const struct isa *isa, void *packed, const struct block *b);
