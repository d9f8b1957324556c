/* recurrent.c: one sequence, direction, step and unit at a time. The state lives in the outputs. */
#include "kernels/recurrent.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "kernels/reference/reference.h"

double gate_function_apply(const struct gate_function *function, double x)
{
    double alpha = function->alpha, beta = function->beta;
    switch (function->kind) {
    case GATE_SIGMOID:
        return apply_real(FN_SIGMOID, x, x);
    case GATE_TANH:
        return tanh(x);
    case GATE_RELU:
        return x < 0 ? 0 : x;
    case GATE_HARD_SIGMOID:
        return apply_real(FN_MIN, apply_real(FN_MAX, alpha * x + beta, 0), 1);
    case GATE_AFFINE:
        return alpha * x + beta;
    case GATE_LEAKY_RELU:
        return x < 0 ? alpha * x : x;
    case GATE_THRESHOLDED_RELU:
        return x <= alpha ? 0 : x;
    case GATE_SCALED_TANH:
        return alpha * tanh(beta * x);
    case GATE_ELU:
        return x < 0 ? alpha * expm1(x) : x;
    case GATE_SOFTSIGN:
        return x / (1 + fabs(x));
    default:
        return apply_real(FN_SOFTPLUS, x, x);
    }
}

int64_t recurrent_length(const struct call *call, int64_t sequence)
{
    const struct tensor *lengths = call_input(call, RECURRENT_LENGTHS);
    int64_t positions = call->in[RECURRENT_GATES].shape.dims[1];
    if (!tensor_is_present(lengths))
        return positions;

    struct row row = row_at(lengths, 0);
    int64_t length = row_load_int(&row, sequence);
    if (length >= 0 && length <= positions)
        return length;

    call->fault->raised = true;
    snprintf(call->fault->reason, sizeof call->fault->reason,
             "a sequence's length is %" PRId64 ", but must be from 0 to its %" PRId64 " positions",
             length, positions);
    return 0;
}

/* One step of one sequence in one direction. */
struct cell_rows {
    const struct recurrent_attrs *attrs;
    const struct gate_function *functions;
    const struct tensor *weights;
    int64_t direction, size;

    struct row gates, bias, peepholes;
    struct row h, next_h; /* h is absent where it is zeros */
    struct row c, spare;
};

/* Counts the rows of all axes but the last. */
static struct row nth_row(const struct tensor *view, int64_t number)
{
    if (!tensor_is_present(view))
        return (struct row){0};
    return row_at(view, tensor_offset(view, view->shape.rank - 1, number));
}

static double weigh(const struct cell_rows *cell, const struct row *h, int gate, int64_t unit)
{
    const int64_t *strides = cell->weights->strides;
    int64_t offset = cell->direction * strides[0] + (gate * cell->size + unit) * strides[2];
    struct row column = {cell->weights->data, cell->weights->dtype, offset, strides[1]};

    double sum = 0;
    for (int64_t k = 0; k < cell->size; k++)
        sum += row_load_or_zero(h, k) * row_load(&column, k);
    return sum;
}

/* A gate's value, given what the state adds to it. */
static double open_gate(const struct cell_rows *cell, int function, int gate, int64_t unit,
                        double from_state)
{
    double x = row_load(&cell->gates, gate * cell->size + unit) + from_state;
    double clip = cell->attrs->clip;
    return gate_function_apply(&cell->functions[function], x > clip ? clip : x < -clip ? -clip : x);
}

static double plain_gate(const struct cell_rows *cell, int function, int gate, int64_t unit)
{
    return open_gate(cell, function, gate, unit, weigh(cell, &cell->h, gate, unit));
}

static double peeping_gate(const struct cell_rows *cell, int gate, int64_t unit, double c)
{
    double sum = weigh(cell, &cell->h, gate, unit);
    if (cell->peepholes.dtype != DT_NONE)
        sum += row_load(&cell->peepholes, gate * cell->size + unit) * c;
    return open_gate(cell, 0, gate, unit, sum);
}

static void step_rnn(const struct cell_rows *cell)
{
    for (int64_t unit = 0; unit < cell->size; unit++)
        row_store(&cell->next_h, unit, plain_gate(cell, 0, 0, unit));
}

static void step_gru(const struct cell_rows *cell)
{
    bool resets_product = cell->attrs->resets_product;
    for (int64_t unit = 0; unit < cell->size && !resets_product; unit++)
        row_store(&cell->spare, unit,
                  plain_gate(cell, 0, GRU_RESET, unit) * row_load_or_zero(&cell->h, unit));

    for (int64_t unit = 0; unit < cell->size; unit++) {
        double sum = weigh(cell, resets_product ? &cell->h : &cell->spare, GRU_CANDIDATE, unit);
        if (resets_product)
            sum =
                plain_gate(cell, 0, GRU_RESET, unit) * (sum + row_load_or_zero(&cell->bias, unit));

        double update = plain_gate(cell, 0, GRU_UPDATE, unit);
        row_store(&cell->next_h, unit,
                  (1 - update) * open_gate(cell, 1, GRU_CANDIDATE, unit, sum) +
                      update * row_load_or_zero(&cell->h, unit));
    }
}

static void step_lstm(const struct cell_rows *cell)
{
    for (int64_t unit = 0; unit < cell->size; unit++) {
        double c = row_load(&cell->c, unit);
        double input = peeping_gate(cell, LSTM_INPUT, unit, c);
        double forget =
            cell->attrs->couples_gates ? 1 - input : peeping_gate(cell, LSTM_FORGET, unit, c);
        c = forget * c + input * plain_gate(cell, 1, LSTM_CANDIDATE, unit);

        double output = peeping_gate(cell, LSTM_OUTPUT, unit, c);
        row_store(&cell->c, unit, c);
        row_store(&cell->next_h, unit, output * gate_function_apply(&cell->functions[2], c));
    }
}

/* An absent `from` is zeros. */
static void set_row(struct row to, struct row from, int64_t size)
{
    for (int64_t unit = 0; unit < size && to.dtype != DT_NONE; unit++)
        row_store(&to, unit, row_load_or_zero(&from, unit));
}

static void run_sequence(const struct call *call, int64_t sequence, int64_t direction)
{
    static void (*const steps[])(const struct cell_rows *) = {
        [CELL_RNN] = step_rnn, [CELL_GRU] = step_gru, [CELL_LSTM] = step_lstm};

    const struct recurrent_attrs *attrs = &call->attrs->recurrent;
    const struct tensor *y = &call->out[RECURRENT_Y];
    int64_t positions = y->shape.dims[1], directions = y->shape.dims[2], size = y->shape.dims[3];
    int64_t length = recurrent_length(call, sequence);
    int64_t state = sequence * directions + direction;
    int64_t first_row = sequence * positions * directions + direction;

    struct row last_h = nth_row(&call->out[RECURRENT_LAST_H], state);
    struct cell_rows cell = {
        .attrs = attrs,
        .functions = attrs->functions[direction],
        .weights = &call->in[RECURRENT_WEIGHTS],
        .direction = direction,
        .size = size,
        .bias = nth_row(call_input(call, RECURRENT_BIAS), direction),
        .peepholes = nth_row(call_input(call, RECURRENT_PEEPHOLES), direction),
        .spare = last_h,
    };

    struct row first_c = {0};
    if (length > 0) {
        cell.h = nth_row(call_input(call, RECURRENT_FIRST_H), state);
        first_c = nth_row(call_input(call, RECURRENT_FIRST_C), state);
    }
    if (attrs->cell == CELL_LSTM)
        cell.c = nth_row(&call->out[RECURRENT_LAST_C], state);
    set_row(cell.c, first_c, size);

    for (int64_t step = 0; step < length; step++) {
        int64_t row = first_row + recurrent_position(attrs, direction, length, step) * directions;
        cell.gates = nth_row(&call->in[RECURRENT_GATES], row);
        cell.next_h = nth_row(y, row);
        steps[attrs->cell](&cell);
        cell.h = cell.next_h;
    }

    set_row(last_h, cell.h, size);
    for (int64_t position = length; position < positions; position++)
        set_row(nth_row(y, first_row + position * directions), (struct row){0}, size);
}

void reference_recurrent(const struct call *call)
{
    const int64_t *dims = call->out[RECURRENT_Y].shape.dims;
    for (int64_t sequence = 0; sequence < dims[0]; sequence++)
        for (int64_t direction = 0; direction < dims[2]; direction++)
            run_sequence(call, sequence, direction);
}
