/* formula.h: recognizes the chains that have a program of their own. */
#pragma once

#include "kernels/gpu/task.h"

struct formula_match {
    enum gpu_formula formula;
    int inputs[CHAIN_MAX_INPUTS]; /* the chain's input for a, b, c and d, or -1 */
};

/* Whether the chain computes one of the formulas, up to the order of a sum's or product's two
 * operands. So the formula gives the same values. */
bool formula_find(struct formula_match *match, const struct chain_attrs *chain);
