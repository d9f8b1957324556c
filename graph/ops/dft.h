/* dft.h: kernels/ops.h defines the op. */
#pragma once

#include "graph/ir/op.h"

extern const struct op op_dft;

/* The result has `count` entries of `parts` numbers in place of x's last two axes. */
struct value *build_dft(struct graph *graph, struct value *x, const struct dim *count, int parts,
                        struct dft_attrs attrs);
