/* gemm.h: the blocked product behind linear and matmul.
 *
 * c is cut into blocks of rows, and each of those into panels as wide as the register tile. The
 * sum for an element runs in order of k, in parts that k alone fixes. Its bits therefore depend on
 * neither the number of rows nor the way that the panels are shared out. */
#pragma once

#include "kernels/cpu/block.h"
#include "kernels/cpu/pairing.h"
#include "kernels/cpu/stream.h"

/* c = activation(a @ b + bias), for one matrix of a batch. */
struct cpu_gemm {
    struct block a, b, c;
    struct row bias; /* may be absent */
    enum function activation;
    bool is_packed; /* b's data is as gemm_pack() leaves it, and its strides mean nothing */

    const struct pairing *pairing; /* optional, of a packed b; a needs float rows */
};

/* The units of one product of m rows with b. */
struct workload gemm_measure(const struct share *share, int64_t m, const struct block *b,
                             const struct pairing *pairing);

/* Computes a share of a batch of products of one size. `describe` gives each product. */
void gemm_compute(const struct share *share,
                  struct cpu_gemm (*describe)(const struct share *share, int64_t position));

/* Packed, b is its panels one after the other, each a dense [k, columns] of b's own type. */
size_t gemm_packed_bytes(const struct block *b);
struct block gemm_packed_panel(const struct isa *isa, const struct block *b, int64_t column);

/* Cuts k into parts that are equally deep, in whole steps, and none deeper than `most`. */
static inline int64_t gemm_part_depth(int64_t k, int64_t most, int64_t step)
{
    return ROUND_UP(DIV_CEIL(k, DIV_CEIL(k, most)), step);
}

/* Makes `rows` the rows of a packed b from `first` on. */
void gemm_pack(const struct isa *isa, const struct block *b, int64_t first, struct block rows);

/* Packs a b that is dense by rows or by columns where it lies, with a panel's worth of memory
 * beside it. False if there is not that much, and b is then unchanged. */
bool gemm_can_pack_in_place(const struct block *b);
MUST_CHECK bool gemm_pack_in_place(const struct isa *isa, const struct block *b);

/* Walks views as matrices, whose columns are their last axis: each "row" of the walk is a run of
 * rows that are evenly spaced. The first view loses that axis. */
void walk_matrices(struct walk *walk, struct tensor *views, int count);
struct block walk_matrix(const struct walk *walk, int view, const struct tensor *tensor);
