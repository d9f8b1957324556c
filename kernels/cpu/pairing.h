/* pairing.h: a product in three FMAs for every four, where the processor has adders beside them.
 *
 * Winograd's identity (1968) takes a pair of terms with one product and two sums:
 *
 *     a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
 *
 * The last two products are summed once for each row of a, and once for each column of b. The
 * identity is as accurate as the plain sum only if a and b are alike in size (Brent, 1970), so all
 * is first scaled by powers of two, which round nothing:
 *
 *   - Each row of b, to a common size. a's columns take the inverse, so that a feature counts by
 *     what it adds to the result, whatever its unit. Some rows also change their sign, or else a
 *     row of a that is all positive would build up a large sum that must cancel.
 *   - Each row of a and each column of b, in each part of the sums, to a mean square near 1.
 *
 * An element's error then follows the size of its whole row of a. That is right for a dense
 * weight. It is wrong for one that keeps features apart, as a pruned one does, or whose columns no
 * one set of factors suits, so those are not paired. Nor is one with equal columns, since a
 * column's rounding depends on its place, and a tie must stay a tie.
 *
 * The identity also fails for a row of a that is not finite, or that one feature dominates. Each
 * part of such a row is summed plainly, with a panel that is scaled back. That choice, like the
 * row's bits, depends on no other row. */
#pragma once

#include "kernels/cpu/block.h"

struct pairing {
    int64_t depth;               /* of each part of the sums */
    float *factors;              /* [k]: for a's columns */
    float *inverses;             /* [k]: for b's rows; 0 where the factor is */
    struct paired_panel *panels; /* [parts, panels] */
};

/* Whether b is large enough to repay the staging of a, and comes in whole steps. */
bool pairing_suits(const struct block *b);

/* The size of what pairing_init() fills. It is a multiple of the cache line. */
size_t pairing_bytes(const struct isa *isa, const struct block *b);

/* Finds the scales of a packed b, and applies them in place if it is FP32. False if its values rule
 * pairing out, and b is then unchanged. */
MUST_CHECK bool pairing_init(struct pairing *pairing, const struct isa *isa, const struct block *b,
                             void *memory);

static inline struct paired_panel *pairing_panel(const struct pairing *pairing,
                                                 const struct isa *isa, const struct block *b,
                                                 int64_t k, int64_t column)
{
    int64_t panels = DIV_CEIL(b->columns, isa->panel_columns);
    return &pairing->panels[k / pairing->depth * panels + column / isa->panel_columns];
}
