/* bf16_attention.h: attention's products on pairs of BF16.
 *
 * A pair has the size of a float, and stands in its place in the matrices of isa.h: two features
 * of a query or a key, or one feature of two keys' values. The weights are rounded to BF16. */
#pragma once

#include "kernels/cpu/block.h"

struct bf16_attention {
    /* Row i of `to` becomes the pairs of rows 2i and 2i + 1. An odd row is paired with zeros. */
    void (*zip_rows)(float *to, int64_t to_stride, struct block from);

    /* As in isa.h. The count is still that of the keys. */
    void (*score_keys)(const struct online_softmax *state, const struct key_block *keys);
    void (*add_values)(struct online_softmax *state, const struct key_block *values);
};

/* attention.c's driver with those products. */
void attention_run_in_bf16(const struct isa *isa, const struct bf16_attention *bf16,
                           const struct launch *launch);

extern const struct kernel bf16_attention_kernel;
