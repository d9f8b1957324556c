/* window.h: what the compiler asks of a convolution. build.h adds one to a graph. */
#pragma once

#include "graph/ir/build.h"

/* Whether the value has the shape of a gate for a conv of x. */
bool conv_gate_fits(const struct value *gate, const struct value *x);
