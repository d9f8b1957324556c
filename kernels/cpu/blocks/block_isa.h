/* block_isa.h: what an instruction set gives the products with a block matrix.
 *
 * A product is cut into tiles of up to TILE_MAX_ROWS rows of x. A thread stages a tile's rows in
 * its scratch memory as terms, and multiplies them with one panel of the matrix after another,
 * where it lies. Terms come in runs, and each run adds its part to a row's sums in f32, in order.
 * So a row's bits do not depend on the tile that it is in. */
#pragma once

#include "kernels/blocks/matrix.h"
#include "kernels/cpu/features.h"
#include "kernels/kernel.h"

/* The rows of a tile share the unpacking of the weights. More than this gain under 2%. */
#define TILE_MAX_ROWS 48

struct block_product {
    float (*sums)[PANEL_ROWS]; /* for each row, added to */
    const void *terms;         /* the first run of each row, then the second, and so on */
    const uint8_t *blocks;     /* of one panel, from the first term's on */
    int64_t rows, depth;
};

/* A form of x that micro-kernels take. */
struct term_format {
    int64_t run_terms; /* divides 256 */
    size_t run_bytes;
    double cost; /* of multiplying a term with a weight, as a workload counts it */

    /* Writes the runs of one row, with room for those of `rows` - 1 others between them. */
    void (*stage)(void *runs, int64_t rows, const float *x, int64_t depth);
};

struct block_multiplier {
    const struct term_format *terms;
    void (*multiply)(const struct block_product *product);
};

#define BLOCK_KERNEL_COUNT 2

struct block_isa {
    struct block_multiplier multipliers[BLOCK_TYPE_COUNT];
    struct kernel kernels[BLOCK_KERNEL_COUNT]; /* the drivers, bound to those */
};

extern const struct block_isa block_isa_portable, block_isa_avx2, block_isa_vnni, block_isa_neon,
    block_isa_dotprod;

/* The drivers take rows that are contiguous, and make no copy of the weights. */
bool block_linear_accepts(const struct call *signature);
void block_linear_run(const struct block_isa *isa, const struct launch *launch);

bool block_experts_accepts(const struct call *signature);
void block_experts_run(const struct block_isa *isa, const struct launch *launch);

/* One for all instruction sets. */
extern const struct kernel block_gather_kernel;
