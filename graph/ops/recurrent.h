/* recurrent.h: kernels/ops.h defines the op. */
#pragma once

#include "graph/ir/op.h"
#include "kernels/recurrent.h"

extern const struct op op_recurrent;

/* Sets every output, but the last only for an LSTM. An optional input is NULL. */
void build_recurrent(struct graph *graph, struct value *const in[RECURRENT_INPUT_COUNT],
                     const struct recurrent_attrs *attrs,
                     struct value *out[RECURRENT_OUTPUT_COUNT]);
