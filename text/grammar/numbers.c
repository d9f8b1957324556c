/* numbers.c: compares a number with a bound digit by digit, so that nothing is rounded. */
#include "text/grammar/numbers.h"

#include <stdlib.h>

/* No longer number is accepted, so later digits of a bound matter only by being there. */
#define MAX_DIGITS 48
#define MAX_EXPONENT 1000000000L

/* 0.DIGITS times ten to the power of `point`. The digits have no zero at either end. */
struct decimal_bound {
    bool is_negative;
    char digits[MAX_DIGITS];
    long count, point;
    enum bound_side side;
};

enum number_part {
    PART_SIGN,
    PART_WHOLE,
    PART_FRACTION,
};

/* How a number's magnitude compares with the bound's, as far as it has come. */
struct comparison {
    enum number_part part;
    bool is_negative;
    long count; /* of its digits */
    int order;  /* in the whole part, as if both were equally long */
};

static struct decimal_bound read_bound(const char *text, enum bound_side side)
{
    struct decimal_bound bound = {.is_negative = *text == '-', .side = side};
    long seen = 0;
    bool is_fraction = false;
    for (text += bound.is_negative; *text && *text != 'e' && *text != 'E'; text++) {
        if (*text == '.') {
            is_fraction = true;
        } else if (seen == 0 && *text == '0') {
            bound.point -= is_fraction;
        } else {
            if (seen < MAX_DIGITS)
                bound.digits[seen] = (char)(*text - '0');
            seen++;
            bound.count = *text == '0' ? bound.count : seen;
            bound.point += !is_fraction;
        }
    }

    long exponent = *text ? strtol(text + 1, NULL, 10) : 0;
    bound.point = bound.count ? bound.point + MAX(MIN(exponent, MAX_EXPONENT), -MAX_EXPONENT) : 0;
    return bound;
}

static long whole_digits(const struct decimal_bound *bound)
{
    return MAX(bound->point, 1);
}

/* Where the digit that is written after `count` others is among the bound's. */
static long digit_index(const struct decimal_bound *bound, long count)
{
    return bound->point - whole_digits(bound) + count;
}

static struct comparison after_digit(const struct decimal_bound *bound, struct comparison state,
                                     int digit)
{
    long index = digit_index(bound, state.count);
    int other = index >= 0 && index < bound->count ? bound->digits[index] : 0;
    if (state.part == PART_SIGN)
        state.part = PART_WHOLE;

    if (state.part == PART_WHOLE && state.count >= whole_digits(bound))
        state.order = 1;
    else if (state.order == 0)
        state.order = (digit > other) - (digit < other);

    /* Counting stops once the rest cannot matter, which keeps the automaton small. */
    bool is_settled = state.part == PART_WHOLE ? state.count >= whole_digits(bound)
                                               : state.order != 0 || index >= bound->count;
    state.count = !is_settled                               ? state.count + 1
                  : state.order && state.part != PART_WHOLE ? 0
                                                            : state.count;
    return state;
}

static struct comparison after_point(const struct decimal_bound *bound, struct comparison state)
{
    if (state.part == PART_WHOLE && state.count < whole_digits(bound))
        state.order = -1;
    state.part = PART_FRACTION;
    return state;
}

static bool is_within(const struct decimal_bound *bound, struct comparison state)
{
    state = after_point(bound, state);
    if (state.order == 0 && bound->count > 0 && digit_index(bound, state.count) < bound->count)
        state.order = -1;

    bool signs_differ = bound->count > 0 && state.is_negative != bound->is_negative;
    int order = (state.is_negative ? -1 : 1) * (signs_differ ? 1 : state.order);
    return order != (int)bound->side;
}

static enum status add_edge(struct dfa_explorer *explorer, int character, struct comparison state)
{
    return dfa_add_edge(
        explorer, character, character,
        DFA_KEY(state.part, state.is_negative, (uint32_t)state.count, (uint32_t)(state.order + 1)));
}

static enum status expand_bound(struct dfa_explorer *explorer, struct dfa_key key, void *context,
                                bool *accepts)
{
    const struct decimal_bound *bound = context;
    struct comparison state = {key.words[0], key.words[1], key.words[2], (int)key.words[3] - 1};
    *accepts = is_within(bound, state);

    if (state.part == PART_SIGN)
        TRY(add_edge(explorer, '-', (struct comparison){.part = PART_WHOLE, .is_negative = true}));
    if (state.part == PART_WHOLE)
        TRY(add_edge(explorer, '.', after_point(bound, state)));
    for (int digit = 0; digit <= 9 && state.count < MAX_DIGITS; digit++)
        TRY(add_edge(explorer, '0' + digit, after_digit(bound, state, digit)));
    return ST_OK;
}

enum status dfa_from_bound(struct grammar_work *work, const char *bound, enum bound_side side,
                           const struct dfa **out)
{
    struct decimal_bound decimal = read_bound(bound, side);
    return dfa_explore(work, DFA_KEY(PART_SIGN, false, 0, 1), expand_bound, &decimal, out);
}

/* A state is the remainder so far. */
static enum status expand_remainder(struct dfa_explorer *explorer, struct dfa_key key,
                                    void *context, bool *accepts)
{
    uint64_t divisor = *(const uint32_t *)context, remainder = key.words[0];
    *accepts = remainder == 0;
    TRY(dfa_add_edge(explorer, '-', '-', key));
    for (int digit = 0; digit <= 9; digit++)
        TRY(dfa_add_edge(explorer, '0' + digit, '0' + digit,
                         DFA_KEY((uint32_t)((remainder * 10 + (uint64_t)digit) % divisor))));
    return ST_OK;
}

enum status dfa_from_divisor(struct grammar_work *work, uint32_t divisor, const struct dfa **out)
{
    return dfa_explore(work, DFA_KEY(0), expand_remainder, &divisor, out);
}
