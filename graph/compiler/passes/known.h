/* known.h: follows single numbers through a graph, such as what a mask holds where it hides a key.
 *
 * A number that is not known is taken to be finite, as activations are: times 0, it is 0. */
#pragma once

#include "graph/ir/build.h"

/* Adding this to any score that a model makes gives this again, in f32 and in f64. */
#define SWALLOWS_SCORES (-1e30)

/* A score of this or less leaves a key no weight beside any score that a model makes. */
#define HIDES_KEYS (-1e9)

struct known {
    bool is_known;
    double number;
};

static inline struct known known_number(double number)
{
    return (struct known){true, number};
}

static inline bool known_equals(struct known known, double number)
{
    return known.is_known && known.number == number;
}

static inline bool known_at_most(struct known known, double number)
{
    return known.is_known && known.number <= number;
}

/* Known if the value is a constant with one element. */
struct known known_scalar(const struct value *value);

/* An element of an elementwise node's result, from one of each input. */
struct known known_result(const struct node *node, const struct known inputs[FUNCTION_MAX_INPUTS]);
