/* formula.h: recognizes the chains that have a program of their own. */
#pragma once

#include "kernels/gpu/task.h"

/* Those of two inputs come first. */
enum gpu_formula {
    FORMULA_SUM,             /* a + b */
    FORMULA_PRODUCT,         /* a * b */
    FORMULA_SILU_GATE,       /* a * sigmoid(a) * b */
    FORMULA_GELU_GATE,       /* gelu(a) * b */
    FORMULA_GELU_TANH_GATE,  /* gelu_tanh(a) * b */
    FORMULA_TRIPLE_SUM,      /* a + b + c */
    FORMULA_SCALED_QUOTIENT, /* a / b * c, which ends an RMS norm */
    FORMULA_ROTATION,        /* a * b + c * d, for rotary positions */
};

struct formula_match {
    enum gpu_formula formula;
    int inputs[CHAIN_MAX_INPUTS]; /* the chain's input for a, b, c and d, or -1 */
};

/* Whether the chain computes one of the formulas, up to the order of a sum's or product's two
 * operands. So the formula gives the same values. */
bool formula_find(struct formula_match *match, const struct chain_attrs *chain);
