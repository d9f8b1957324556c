/* quantized.h: an op that only a pass makes, from operands that it has checked. */
#pragma once

#include "graph/ir/op.h"

extern const struct op op_quantized_linear;
