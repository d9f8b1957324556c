/* bf16_linear.h: linear on BF16, for processors that multiply pairs of those. They take subnormal
 * numbers for zeros. Other processors widen BF16, and use the kernels for f32. */
#pragma once

#include "kernels/cpu/low_precision/panels.h"

#define SPAN_PAIRS (SPAN_TERMS / 2)

/* c [m,n] = a @ b + bias, for n up to a panel's columns. */
struct bf16_product {
    int64_t m, depth;

    const uint32_t *a; /* a staged block, of pairs */
    const uint32_t *b; /* [depth / 2, columns] pairs */
    const float *bias; /* [columns] */

    struct block c; /* of FP32 or BF16, with contiguous rows */

    struct lookahead next;
};

struct bf16_isa {
    int64_t panel_columns;
    void (*multiply)(const struct bf16_product *product);
};

bool bf16_linear_accepts(const struct call *signature);

/* The state is for panels.h. */
MUST_CHECK enum status bf16_linear_prepare(const struct bf16_isa *bf16,
                                           const struct call *signature, void **state,
                                           struct error *err);
