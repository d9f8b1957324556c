/* recurrent.h: what the kernels of the op `recurrent` share. ops.h defines it. */
#pragma once

#include "kernels/kernel.h"

enum recurrent_input {
    RECURRENT_GATES,
    RECURRENT_WEIGHTS,
    RECURRENT_BIAS,
    RECURRENT_PEEPHOLES,
    RECURRENT_LENGTHS,
    RECURRENT_FIRST_H,
    RECURRENT_FIRST_C,
    RECURRENT_INPUT_COUNT,
};

enum recurrent_output {
    RECURRENT_Y,
    RECURRENT_LAST_H,
    RECURRENT_LAST_C,
    RECURRENT_OUTPUT_COUNT,
};

/* The gates, in their order. The peepholes are those of the first three. */
enum {
    LSTM_INPUT,
    LSTM_OUTPUT,
    LSTM_FORGET,
    LSTM_CANDIDATE,
};

enum {
    GRU_UPDATE,
    GRU_RESET,
    GRU_CANDIDATE,
};

static inline int cell_gate_count(enum cell cell)
{
    return cell == CELL_LSTM ? 4 : cell == CELL_GRU ? 3 : 1;
}

/* Where a sequence of that length stands after so many steps in a direction. */
static inline int64_t recurrent_position(const struct recurrent_attrs *attrs, int64_t direction,
                                         int64_t length, int64_t step)
{
    return direction == 1 || attrs->is_reversed ? length - 1 - step : step;
}

double gate_function_apply(const struct gate_function *function, double x);

/* The length of one of the call's sequences. One that is out of range is 0, and raises a fault. */
int64_t recurrent_length(const struct call *call, int64_t sequence);
