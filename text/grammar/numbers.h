/* numbers.h: bounds on numbers, as automata over their digits.
 *
 * Each assumes that the text is a JSON number, and accepts none that has an exponent. */
#pragma once

#include "text/grammar/dfa.h"

/* Twenty digits hold any 64-bit integer. Beside a fraction there are at most fifteen, so that a
 * client's rounding to a double cannot pass a bound that is an integer. */
#define INTEGER_PATTERN "^(0|-?[1-9]\\d{0,19})$"
#define DECIMAL_PATTERN "^(?!-0(\\.0*)?$)-?([1-9]\\d{0,19}|0|(0|[1-9]\\d{0,14})\\.\\d{1,20})$"
#define NUMBER_PATTERN "^-?(0|[1-9]\\d{0,19})(\\.\\d{1,20})?([eE][+-]?\\d{1,2})?$"

enum bound_side {
    BOUND_BELOW = -1,
    BOUND_ABOVE = 1,
};

/* The bound is a finite JSON number with a NUL after it, and is itself accepted. */
MUST_CHECK enum status dfa_from_bound(struct grammar_work *work, const char *bound,
                                      enum bound_side side, const struct dfa **out);

/* Accepts only integers. */
MUST_CHECK enum status dfa_from_divisor(struct grammar_work *work, uint32_t divisor,
                                        const struct dfa **out);
