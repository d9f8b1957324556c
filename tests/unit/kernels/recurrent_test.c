#include "kernels/recurrent.h"

#include <math.h>

#include "tests/unit/kernels/rig.h"

struct layer_case {
    union op_attrs attrs;
    int64_t size, directions;
    bool has_states;
    struct call_draft shared; /* the weights */
};

static struct layer_case layer_of(struct rig *rig, enum cell cell, int64_t size)
{
    struct layer_case layer = {
        .size = size, .directions = 1 + rig_below(rig, 2), .has_states = rig_below(rig, 2)};
    struct recurrent_attrs *attrs = &layer.attrs.recurrent;
    *attrs = (struct recurrent_attrs){
        .cell = cell,
        .clip = rig_below(rig, 3) ? INFINITY : 0.7F,
        .is_reversed = layer.directions == 1 && rig_below(rig, 2),
        .resets_product = cell == CELL_GRU && rig_below(rig, 2),
        .couples_gates = cell == CELL_LSTM && rig_below(rig, 2),
    };
    for (int i = 0; i < 6; i++)
        attrs->functions[i / 3][i % 3].kind = i % 3 == 0 ? GATE_SIGMOID : GATE_TANH;

    struct tensor *in = layer.shared.in;
    in[RECURRENT_WEIGHTS] =
        rig_input(rig, DT_F32, SHAPE(layer.directions, size, cell_gate_count(cell) * size),
                  rig_spacing(rig), 1 / sqrt((double)size));
    if (attrs->resets_product && rig_below(rig, 4))
        in[RECURRENT_BIAS] =
            rig_input(rig, DT_F32, SHAPE(layer.directions, size), rig_spacing(rig), 1);
    if (cell == CELL_LSTM && rig_below(rig, 2))
        in[RECURRENT_PEEPHOLES] =
            rig_input(rig, DT_F32, SHAPE(layer.directions, 3 * size), rig_spacing(rig), 1);
    return layer;
}

/* Its sequences have lengths from 0 to `positions`, and the first the longest. */
static struct call_draft layer_call(struct rig *rig, const struct layer_case *layer, int64_t batch,
                                    int64_t positions)
{
    enum cell cell = layer->attrs.recurrent.cell;
    int64_t directions = layer->directions, size = layer->size;
    struct call_draft call = layer->shared;
    call.attrs = &layer->attrs;

    call.in[RECURRENT_GATES] = rig_input(
        rig, DT_F32, SHAPE(batch, positions, directions, cell_gate_count(cell) * size), PADDED, 2);
    call.in[RECURRENT_LENGTHS] = rig_input(rig, DT_I32, SHAPE(batch), rig_spacing(rig), 0);
    for (int64_t i = 0; i < batch; i++)
        value_set(&call.in[RECURRENT_LENGTHS], i,
                  (double)(i == 0 ? positions : rig_below(rig, positions + 1)));

    struct shape state = SHAPE(batch, directions, size);
    call.out[RECURRENT_Y] =
        rig_output(rig, DT_F32, SHAPE(batch, positions, directions, size), PADDED);
    for (int i = 0; i < (cell == CELL_LSTM ? 2 : 1); i++) {
        if (layer->has_states)
            call.in[RECURRENT_FIRST_H + i] = rig_input(rig, DT_F32, state, rig_spacing(rig), 1);
        call.out[RECURRENT_LAST_H + i] = rig_output(rig, DT_F32, state, rig_spacing(rig));
    }
    return call;
}

TEST(recurrent_is_right_at_the_edges_of_vectors_tiles_and_products)
{
    static const int64_t sizes[] = {1, 3, 16, 17, 40, 67};
    static const int64_t batches[] = {1, 2, 5, 9, 35};
    struct rig rig;
    rig_init(&rig, "recurrent");

    for (size_t i = 0; i < 6 * COUNT_OF(sizes); i++) {
        struct layer_case layer = layer_of(&rig, (enum cell)(i % 3), sizes[i / 6]);
        struct call_draft call =
            layer_call(&rig, &layer, batches[i % COUNT_OF(batches)], rig_below(&rig, 5));
        rig_check(&rig, &call, 1);
    }
    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST(recurrent_has_each_gate_function)
{
    struct rig rig;
    rig_init(&rig, "recurrent");

    for (int kind = 0; kind <= GATE_SOFTPLUS; kind++) {
        struct layer_case layer = layer_of(&rig, CELL_LSTM, 19);
        layer.attrs.recurrent.functions[layer.directions - 1][kind % 3] =
            (struct gate_function){(enum gate_function_kind)kind, 0.3F, 0.6F};
        struct call_draft call = layer_call(&rig, &layer, 2, 3);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

/* The layers are large enough for every thread, and the rig compares each call with itself alone.
 */
TEST(recurrent_mixes_lengths_in_one_launch)
{
    struct rig rig;
    rig_init(&rig, "recurrent");

    for (int i = 0; i < 4; i++) {
        struct layer_case layer = layer_of(&rig, i < 2 ? (enum cell)(2 * i) : CELL_GRU, 150);
        struct call_draft calls[4];
        for (size_t call = 0; call < COUNT_OF(calls); call++)
            calls[call] = layer_call(&rig, &layer, 3, (int64_t)(call * 3 % 5));
        rig_check(&rig, calls, COUNT_OF(calls));
    }
    rig_fini(&rig);
}

TEST(recurrent_takes_more_sequences_than_step_together)
{
    struct rig rig;
    rig_init(&rig, "recurrent");

    struct layer_case layer = layer_of(&rig, CELL_LSTM, 5);
    struct call_draft calls[] = {layer_call(&rig, &layer, 200, 2),
                                 layer_call(&rig, &layer, 330, 3)};
    rig_check(&rig, calls, COUNT_OF(calls));
    rig_fini(&rig);
}

TEST(recurrent_reports_a_length_out_of_range)
{
    struct rig rig;
    rig_init(&rig, "recurrent");

    struct layer_case layer = layer_of(&rig, CELL_GRU, 4);
    struct call_draft calls[3];
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        calls[i] = layer_call(&rig, &layer, 2, 3);
    value_set(&calls[0].in[RECURRENT_LENGTHS], 1, 4);
    value_set(&calls[2].in[RECURRENT_LENGTHS], 0, -1);
    rig_check(&rig, calls, COUNT_OF(calls));
    rig_fini(&rig);
}

/* A launch whose client leaves once it has given way three times. */
struct leaving_client {
    struct launch launch;
    struct yield yield;
    int turns;
};

static bool is_always_due(struct yield *yield)
{
    (void)yield;
    return true;
}

static void count_turn(struct yield *yield)
{
    CONTAINER_OF(yield, struct leaving_client, yield)->turns++;
}

static bool has_left(const struct launch *launch, size_t call)
{
    (void)call;
    return CONTAINER_OF(launch, struct leaving_client, launch)->turns >= 3;
}

TEST(a_long_sequence_gives_way_and_stops_once_nobody_wants_it)
{
    const int64_t positions = 30000;
    struct rig rig;
    rig_init(&rig, "recurrent");

    struct layer_case layer = layer_of(&rig, CELL_RNN, 2);
    layer.attrs.recurrent.is_reversed = false;
    struct call_draft draft = layer_call(&rig, &layer, 1, positions);
    struct call call = call_of(&draft);
    const struct tensor *y = &draft.out[RECURRENT_Y];
    int64_t last = (positions - 1) * layer.directions * layer.size;
    value_set(y, 0, 7);
    value_set(y, last, 7);

    struct error err;
    void *state;
    struct device *cpu = rig.devices[0].device;
    const struct kernel *kernel = kernel_find(cpu, "recurrent", &call);
    ASSERT_OK(kernel->prepare(cpu, &call, &state, &err));

    struct leaving_client client = {
        .launch = {rig.devices[0].stream, state, &call, 1, has_left, &client.yield},
        .yield = {is_always_due, count_turn},
    };
    ASSERT_OK(kernel->run(&client.launch, &err));
    ck_assert_int_eq(client.turns, 3);
    ck_assert(value_at(y, 0) <= 1);
    ck_assert(value_at(y, last) == 7);

    kernel->release(cpu, state);
    rig_fini(&rig);
}
