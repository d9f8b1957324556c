/* cells.h: what the driver of `recurrent` gives its two micro-kernels.
 *
 * Weights are packed as strips. A strip is [H, lanes]: the weights of one gate for a block of units
 * that fills a vector. A block's strips lie together, so any run of blocks can be computed alone.
 */
#pragma once

#include "kernels/recurrent.h"

/* sums [rows, strips, lanes] = h [rows, depth] @ the strips. Each sum runs in order of depth. */
struct strip_product {
    int64_t rows, strips, depth;
    const float *h, *weights;
    int64_t h_stride, strip_stride;
    float *sums;
};

/* A step is one product and what follows from it, or for a GRU that resets its state, two. */
enum cell_phase {
    PHASE_RNN,
    PHASE_LSTM,
    PHASE_GRU,
    PHASE_GRU_GATES,     /* leaves the update gate in c, and the reset state in next_h */
    PHASE_GRU_CANDIDATE, /* which this has multiplied */
};

/* The gates whose sums a phase needs. */
static const struct {
    int first, count;
} phase_gates[] = {
    [PHASE_RNN] = {0, 1},
    [PHASE_LSTM] = {0, 4},
    [PHASE_GRU] = {0, 3},
    [PHASE_GRU_GATES] = {0, 2},
    [PHASE_GRU_CANDIDATE] = {GRU_CANDIDATE, 1},
};

/* One phase of one sequence, for some of its units. Every pointer is to the first of those. */
struct cell_update {
    enum cell_phase phase;
    const struct recurrent_attrs *attrs;
    const struct gate_function *functions;
    int64_t units;
    int64_t size; /* H: from one gate to the next in `gates` and `constants` */

    const float *sums;      /* of a strip_product, with the phase's gates for each block */
    const float *gates;     /* the op's */
    const float *constants; /* optional: a GRU's bias, or an LSTM's peepholes */
    const float *h;
    float *c, *next_h;
    float *y; /* gets a copy of next_h in a step's last phase */
};
