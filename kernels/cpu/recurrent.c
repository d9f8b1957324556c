/* recurrent.c: LSTM, GRU and RNN layers, for all the sequences of a launch at once.
 *
 * The sequences of every call are sorted by length and take their steps together, so those still
 * running are the first rows of one matrix, and a step reads the weights once for all of them. The
 * threads share a step by units, and so each keeps its part of the weights in its own cache.
 *
 * A sum runs in one order for one row or many, so a sequence has the same bits in any company. */
#include <stdlib.h>

#include "base/memory.h"
#include "kernels/cpu/block.h"
#include "kernels/cpu/cells.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"

/* So many sequences step together. More would gain nothing, and take memory for their states. */
#define MOST_SEQUENCES 256

/* A product is at most so large, and its sums are still in L1 when the gates read them. Twelve
 * strips make whole blocks of any cell, and whole tiles of any instruction set. */
#define PRODUCT_ROWS 32
#define PRODUCT_STRIPS 12
_Static_assert(sizeof(float[PRODUCT_ROWS][PRODUCT_STRIPS][MAX_LANES]) <= SCRATCH_BYTES,
               "the sums must fit");

/* Fewer rows wait for their weights, and take as long as this many. */
#define LEAST_ROWS_OF_COST 3

/* In multiply-adds: what one gate of one unit costs beside its sum, and the least that a step does.
 */
#define GATE_COST 24.0
#define STEP_COST 1e4

/* About a millisecond: how often to ask whether the work is still wanted, or should give way. */
#define COST_BETWEEN_CHECKS 5e7

#define MAX_PHASES 2

/* The weights */

/* One allocation: the strips of each direction's phases, the constants, and last this. */
struct recurrent_layer {
    float *strips, *constants;
    int64_t size, directions, blocks;
    int64_t strip_stride, direction_stride, constants_stride;

    enum cell_phase phases[MAX_PHASES];
    int phase_count;
};

static bool has_float_rows(const struct tensor *tensor)
{
    return tensor->dtype == DT_F32 && (tensor->strides[3] == 1 || tensor->shape.dims[3] == 1);
}

bool recurrent_accepts(const struct call *signature)
{
    for (int i = RECURRENT_WEIGHTS; i <= RECURRENT_PEEPHOLES; i++)
        if (tensor_is_present(call_input(signature, i)) && !signature->in[i].data)
            return false;
    return has_float_rows(&signature->in[RECURRENT_GATES]) &&
           has_float_rows(&signature->out[RECURRENT_Y]);
}

static void choose_phases(struct recurrent_layer *layer, const struct recurrent_attrs *attrs)
{
    static const enum cell_phase whole[] = {
        [CELL_RNN] = PHASE_RNN, [CELL_GRU] = PHASE_GRU, [CELL_LSTM] = PHASE_LSTM};

    bool is_split = attrs->cell == CELL_GRU && !attrs->resets_product;
    layer->phases[0] = is_split ? PHASE_GRU_GATES : whole[attrs->cell];
    layer->phases[1] = PHASE_GRU_CANDIDATE;
    layer->phase_count = is_split ? 2 : 1;
}

static float *first_strip(const struct recurrent_layer *layer, int64_t direction,
                          enum cell_phase phase, int64_t block)
{
    int64_t strip = phase_gates[phase].first * layer->blocks + block * phase_gates[phase].count;
    return layer->strips + direction * layer->direction_stride + strip * layer->strip_stride;
}

static void pack_phase(const struct isa *isa, const struct recurrent_layer *layer,
                       struct block weights, int64_t direction, enum cell_phase phase)
{
    float *strip = first_strip(layer, direction, phase, 0);
    for (int64_t unit = 0; unit < layer->size; unit += isa->lanes) {
        int64_t units = MIN(isa->lanes, layer->size - unit);
        for (int i = 0; i < phase_gates[phase].count; i++, strip += layer->strip_stride) {
            int64_t column = (phase_gates[phase].first + i) * layer->size + unit;
            block_copy(isa, block_of_floats(strip, layer->size, units, isa->lanes),
                       block_part(weights, 0, column, layer->size, units));
        }
    }
}

enum status recurrent_prepare(const struct isa *isa, const struct call *signature, void **state,
                              struct error *err)
{
    const struct recurrent_attrs *attrs = &signature->attrs->recurrent;
    const struct tensor *weights = &signature->in[RECURRENT_WEIGHTS];
    const struct tensor *constants =
        call_input(signature, attrs->cell == CELL_LSTM ? RECURRENT_PEEPHOLES : RECURRENT_BIAS);

    struct recurrent_layer layer = {.directions = weights->shape.dims[0],
                                    .size = weights->shape.dims[1]};
    choose_phases(&layer, attrs);
    layer.blocks = DIV_CEIL(layer.size, isa->lanes);
    layer.constants_stride = tensor_is_present(constants) ? constants->shape.dims[1] : 0;

    /* An odd number of lines, so that the strips of a tile fall into different sets of the cache.
     */
    layer.strip_stride = (DIV_CEIL(layer.size * isa->lanes, LINE_FLOATS) | 1) * LINE_FLOATS;
    layer.direction_stride = cell_gate_count(attrs->cell) * layer.blocks * layer.strip_stride;

    int64_t floats = layer.directions * (layer.direction_stride + layer.constants_stride);
    size_t layer_at = ROUND_UP((size_t)floats * sizeof(float), CACHE_LINE_BYTES);
    char *memory = memory_alloc(layer_at + sizeof layer);
    if (!memory)
        return fail_no_memory(err);

    layer.strips = memset(memory, 0, layer_at);
    for (int64_t direction = 0; direction < layer.directions; direction++)
        for (int i = 0; i < layer.phase_count; i++)
            pack_phase(isa, &layer, block_of_tensor(weights, direction), direction,
                       layer.phases[i]);

    if (tensor_is_present(constants)) {
        layer.constants = layer.strips + layer.directions * layer.direction_stride;
        block_copy(isa,
                   block_of_floats(layer.constants, layer.directions, layer.constants_stride,
                                   layer.constants_stride),
                   block_of_tensor(constants, 0));
    }
    *state = memcpy(memory + layer_at, &layer, sizeof layer);
    return ST_OK;
}

void recurrent_release(struct device *device, void *state)
{
    (void)device;
    free(((struct recurrent_layer *)state)->strips);
}

/* A step */

struct running_sequence {
    const struct call *call;
    int64_t number; /* among the call's */
    int64_t length;
};

/* The parts of a sequence's state in one direction. Steps read the first two by turns. */
enum state_part {
    STATE_EVEN_H,
    STATE_ODD_H,
    STATE_C, /* or a GRU's update gate */
    STATE_RESET_H,
    STATE_PART_COUNT,
};

/* Sequences that step together, longest first. */
struct cohort {
    const struct recurrent_layer *layer;
    const struct running_sequence *sequences;
    int64_t count;

    float *states; /* [directions, parts, count, state_stride] */
    int64_t state_stride;

    int64_t step, running;
    enum cell_phase phase;
};

static int64_t state_stride(const struct recurrent_layer *layer)
{
    return (DIV_CEIL(layer->size, LINE_FLOATS) | 1) * LINE_FLOATS;
}

static float *state_of(const struct cohort *cohort, int64_t direction, int64_t part, int64_t row)
{
    return cohort->states +
           ((direction * STATE_PART_COUNT + part) * cohort->count + row) * cohort->state_stride;
}

static float *row_of(const struct tensor *tensor, int64_t sequence, int64_t position,
                     int64_t direction)
{
    const int64_t *strides = tensor->strides;
    return (float *)tensor->data + sequence * strides[0] + position * strides[1] +
           direction * strides[2];
}

/* Some blocks of units in one direction, for the rows from `row` on that one product takes. */
struct cohort_part {
    int64_t direction, row;
    int64_t block, blocks;
};

static void compute_part(const struct share *share, struct cohort_part part)
{
    const struct cohort *cohort = share->state;
    const struct recurrent_layer *layer = cohort->layer;
    const struct recurrent_attrs *attrs = &share->call->attrs->recurrent;
    int64_t direction = part.direction, lanes = share->isa->lanes;

    int64_t h = cohort->step % 2;
    int64_t multiplied = cohort->phase == PHASE_GRU_CANDIDATE ? STATE_RESET_H : h;
    int64_t written = cohort->phase == PHASE_GRU_GATES ? STATE_RESET_H : 1 - h;
    struct strip_product product = {
        .rows = MIN(cohort->running - part.row, PRODUCT_ROWS),
        .strips = part.blocks * phase_gates[cohort->phase].count,
        .depth = layer->size,
        .h = state_of(cohort, direction, multiplied, part.row),
        .weights = first_strip(layer, direction, cohort->phase, part.block),
        .h_stride = cohort->state_stride,
        .strip_stride = layer->strip_stride,
        .sums = share->scratch,
    };
    share->isa->multiply_strips(&product);

    int64_t unit = part.block * lanes;
    struct cell_update update = {
        .phase = cohort->phase,
        .attrs = attrs,
        .functions = attrs->functions[direction],
        .units = MIN(part.blocks * lanes, layer->size - unit),
        .size = layer->size,
        .sums = product.sums,
    };
    if (layer->constants)
        update.constants = layer->constants + direction * layer->constants_stride + unit;

    for (int64_t row = part.row; row < part.row + product.rows; row++) {
        const struct running_sequence *sequence = &cohort->sequences[row];
        const struct call *call = sequence->call;
        int64_t at = recurrent_position(attrs, direction, sequence->length, cohort->step);

        update.gates = row_of(&call->in[RECURRENT_GATES], sequence->number, at, direction) + unit;
        update.y = row_of(&call->out[RECURRENT_Y], sequence->number, at, direction) + unit;
        update.h = state_of(cohort, direction, h, row) + unit;
        update.next_h = state_of(cohort, direction, written, row) + unit;
        update.c = state_of(cohort, direction, STATE_C, row) + unit;
        share->isa->update_cells(&update);
        update.sums += product.strips * lanes;
    }
}

/* A unit of work is one block of units, for one product's rows in one direction. Each thread takes
 * its share in one claim, which the cost of a claim asks for. */
static struct workload measure(const struct share *whole)
{
    const struct cohort *cohort = whole->state;
    const struct recurrent_layer *layer = cohort->layer;
    int64_t products = DIV_CEIL(cohort->running, PRODUCT_ROWS);
    double rows = fmax((double)cohort->running / (double)products, LEAST_ROWS_OF_COST);
    double columns = (double)(phase_gates[cohort->phase].count * whole->isa->lanes);

    return (struct workload){layer->directions * products * layer->blocks,
                             rows * columns * ((double)layer->size + GATE_COST), INFINITY};
}

/* Every other step goes backwards, and so begins with the weights that are still in the cache. */
static void compute(const struct share *share)
{
    const struct cohort *cohort = share->state;
    int64_t blocks = cohort->layer->blocks;
    int64_t products = DIV_CEIL(cohort->running, PRODUCT_ROWS);
    int64_t most = PRODUCT_STRIPS / phase_gates[cohort->phase].count;
    bool is_backwards = cohort->step % 2 == 1;

    for (int64_t begin = share->begin, end = share->end; begin < end;) {
        int64_t matrix = (is_backwards ? end - 1 : begin) / blocks;
        int64_t low = MAX(begin, matrix * blocks), high = MIN(end, (matrix + 1) * blocks);
        int64_t count = MIN(high - low, most);
        int64_t first = is_backwards ? high - count : low;

        compute_part(share,
                     (struct cohort_part){matrix / products, matrix % products * PRODUCT_ROWS,
                                          first - matrix * blocks, count});
        if (is_backwards)
            end -= count;
        else
            begin += count;
    }
}

/* A launch */

/* The row's state in all directions, as a block like those of the op's operands. */
static struct block state_block(const struct cohort *cohort, int64_t part, int64_t row)
{
    return block_of_floats(state_of(cohort, 0, part, row), cohort->layer->directions,
                           cohort->layer->size,
                           STATE_PART_COUNT * cohort->count * cohort->state_stride);
}

static void begin_sequence(const struct isa *isa, const struct cohort *cohort, int64_t row)
{
    const struct running_sequence *sequence = &cohort->sequences[row];
    const struct tensor *h = call_input(sequence->call, RECURRENT_FIRST_H);
    const struct tensor *c = call_input(sequence->call, RECURRENT_FIRST_C);

    if (sequence->length > 0 && tensor_is_present(h))
        block_copy(isa, state_block(cohort, STATE_EVEN_H, row),
                   block_of_tensor(h, sequence->number));
    if (sequence->length > 0 && tensor_is_present(c))
        block_copy(isa, state_block(cohort, STATE_C, row), block_of_tensor(c, sequence->number));
}

static void end_sequence(const struct isa *isa, const struct cohort *cohort, int64_t row)
{
    const struct running_sequence *sequence = &cohort->sequences[row];
    const struct tensor *out = sequence->call->out;

    block_copy(isa, block_of_tensor(&out[RECURRENT_LAST_H], sequence->number),
               state_block(cohort, sequence->length % 2, row));
    if (sequence->call->attrs->recurrent.cell == CELL_LSTM)
        block_copy(isa, block_of_tensor(&out[RECURRENT_LAST_C], sequence->number),
                   state_block(cohort, STATE_C, row));

    for (int64_t at = sequence->length; at < out[RECURRENT_Y].shape.dims[1]; at++)
        for (int64_t direction = 0; direction < cohort->layer->directions; direction++)
            memset(row_of(&out[RECURRENT_Y], sequence->number, at, direction), 0,
                   (size_t)cohort->layer->size * sizeof(float));
}

static bool is_wanted(const struct launch *launch, const struct cohort *cohort)
{
    for (int64_t row = 0; row < cohort->running; row++) {
        size_t call = (size_t)(cohort->sequences[row].call - launch->calls);
        if (!launch->is_abandoned || !launch->is_abandoned(launch, call))
            return true;
    }
    return false;
}

/* To the threads, each phase is a launch of one call. */
static void take_steps(const struct isa *isa, const struct launch *launch, struct cohort *cohort)
{
    const struct recurrent_layer *layer = cohort->layer;
    struct launch phase = {launch->stream, cohort, launch->calls, 1, .yield = launch->yield};
    double row_cost = (double)(layer->directions * layer->direction_stride);
    double unchecked_cost = 0;

    for (cohort->running = cohort->count;; cohort->step++) {
        while (cohort->running > 0 && cohort->sequences[cohort->running - 1].length <= cohort->step)
            cohort->running--;
        if (cohort->running == 0)
            return;

        unchecked_cost += row_cost * (double)MAX(cohort->running, LEAST_ROWS_OF_COST) + STEP_COST;
        if (unchecked_cost >= COST_BETWEEN_CHECKS) {
            unchecked_cost = 0;
            if (!is_wanted(launch, cohort))
                return;
            if (launch->yield && launch->yield->is_due(launch->yield))
                launch->yield->give_way(launch->yield);
        }

        for (int i = 0; i < layer->phase_count; i++) {
            cohort->phase = layer->phases[i];
            stream_run_with(&(struct driver){measure, compute}, isa, &phase, cohort);
        }
    }
}

static int compare_lengths(const void *a, const void *b)
{
    const struct running_sequence *first = a, *second = b;
    return (first->length < second->length) - (first->length > second->length);
}

static enum status run_cohort(const struct isa *isa, const struct launch *launch,
                              struct running_sequence *sequences, int64_t count, struct error *err)
{
    const struct recurrent_layer *layer = launch->state;
    struct cohort cohort = {layer, sequences, count, .state_stride = state_stride(layer)};
    size_t size_bytes =
        (size_t)(layer->directions * STATE_PART_COUNT * count * cohort.state_stride) *
        sizeof(float);
    cohort.states = memory_alloc(size_bytes);
    if (!cohort.states)
        return fail_no_memory(err);

    memset(cohort.states, 0, size_bytes);
    qsort(sequences, (size_t)count, sizeof *sequences, compare_lengths);
    for (int64_t row = 0; row < count; row++)
        begin_sequence(isa, &cohort, row);
    take_steps(isa, launch, &cohort);
    for (int64_t row = 0; row < count; row++)
        end_sequence(isa, &cohort, row);

    free(cohort.states);
    return ST_OK;
}

enum status recurrent_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    struct running_sequence sequences[MOST_SEQUENCES];
    int64_t count = 0;

    for (size_t i = 0; i < launch->count; i++) {
        const struct call *call = &launch->calls[i];
        for (int64_t number = 0; number < call->out[RECURRENT_Y].shape.dims[0]; number++) {
            if (launch->is_abandoned && launch->is_abandoned(launch, i))
                break;

            sequences[count++] =
                (struct running_sequence){call, number, recurrent_length(call, number)};
            if (count == MOST_SEQUENCES) {
                TRY(run_cohort(isa, launch, sequences, count, err));
                count = 0;
            }
        }
    }
    return count > 0 ? run_cohort(isa, launch, sequences, count, err) : ST_OK;
}
