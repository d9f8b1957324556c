/* compare.h: judges one output against what it should be. */
#pragma once

#include "base/tensor.h"

/* Prints a line on standard output, and returns whether the two dense tensors match.
 *
 * Floats may differ by `tolerance` times the largest finite value expected; below 0, that is the
 * default for their type. NaNs and infinities must be in the same places, and the rest equal. */
bool compare_output(const char *name, const struct tensor *got, const struct tensor *expected,
                    double tolerance);
