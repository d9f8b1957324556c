#include "kernels/gpu/formula.h"

#include <string.h>

#include "base/macros.h"

/* In prefix notation. A small letter is an input. */
static const char *const patterns[] = {
    [FORMULA_SUM] = "+ab",
    [FORMULA_PRODUCT] = "*ab",
    [FORMULA_SILU_GATE] = "**aSab",
    [FORMULA_GELU_GATE] = "*Gab",
    [FORMULA_GELU_TANH_GATE] = "*Tab",
    [FORMULA_TRIPLE_SUM] = "++abc",
    [FORMULA_SCALED_QUOTIENT] = "*/abc",
    [FORMULA_ROTATION] = "+*ab*cd",
};

static const char symbols[FN_COUNT] = {[FN_ADD] = '+',     [FN_MUL] = '*',  [FN_DIV] = '/',
                                       [FN_SIGMOID] = 'S', [FN_GELU] = 'G', [FN_GELU_TANH] = 'T'};

/* No pattern has more than three sums and products. */
#define OPERAND_ORDERS 8

/* Bit i of `swaps` says whether the pattern's ith sum or product takes its operands the other way
 * round. The pattern is consumed. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as a pattern */
static bool matches(struct formula_match *match, const char **pattern, unsigned *swaps,
                    const struct chain_attrs *chain, int name)
{
    char symbol = *(*pattern)++;
    if (symbol >= 'a') {
        int *input = &match->inputs[symbol - 'a'];
        if (*input < 0)
            *input = name - CHAIN_INPUT;
        return name < CHAIN_NUMBER && *input == name - CHAIN_INPUT;
    }
    if (name < CHAIN_RESULT)
        return false;

    const struct instruction *step = &chain->code[name - CHAIN_RESULT];
    bool is_swapped = false;
    if (strchr("+*", symbol)) {
        is_swapped = *swaps & 1;
        *swaps >>= 1;
    }
    return symbols[step->function] == symbol &&
           matches(match, pattern, swaps, chain, is_swapped ? step->b : step->a) &&
           (symbol >= 'A' || matches(match, pattern, swaps, chain, is_swapped ? step->a : step->b));
}

bool formula_find(struct formula_match *match, const struct chain_attrs *chain)
{
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        for (unsigned order = 0; order < OPERAND_ORDERS; order++) {
            *match = (struct formula_match){(enum gpu_formula)i, {-1, -1, -1, -1}};
            const char *pattern = patterns[i];
            unsigned swaps = order;
            if (matches(match, &pattern, &swaps, chain, CHAIN_RESULT + chain->length - 1))
                return true;
        }
    }
    return false;
}
