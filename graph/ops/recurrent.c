/* recurrent.c: the part of an LSTM, a GRU or an RNN that must go step by step. */
#include "graph/ops/recurrent.h"

#include "base/macros.h"
#include "graph/ir/source.h"

/* A step's product has a row for each sequence, and not for each token. So it takes batches of
 * several times as many tokens to read the weights for enough rows at once. */
#define BATCH_GROWTH INT64_C(8)

static void require_shape(struct graph *graph, const struct node *node, int input,
                          struct dims shape, const char *rule)
{
    const struct value *value = node->in[input];
    const struct value wanted = {.name = "what the layer needs", .shape = shape};
    if (!value)
        return;

    bool has_type = input == RECURRENT_LENGTHS ? value->dtype == DT_I32 || value->dtype == DT_I64
                                               : value->dtype == node->in[RECURRENT_GATES]->dtype;
    if (!has_type)
        graph_fail(graph, ST_INVALID, "%s cannot be %s", value_name(value),
                   dtype_name(value->dtype));

    graph_require(graph, dim_constant(graph->dims, value->shape.rank == shape.rank), value, &wanted,
                  rule);
    for (int i = 0; i < shape.rank && graph_is_ok(graph); i++)
        graph_require(graph, dim_equal(graph->dims, value->shape.at[i], shape.at[i]), value,
                      &wanted, rule);
}

static void recurrent_infer(struct graph *graph, struct node *node)
{
    struct dim_table *dims = graph->dims;
    const struct value *gates = node->in[RECURRENT_GATES], *weights = node->in[RECURRENT_WEIGHTS];
    enum cell cell = node->attrs.kernel.recurrent.cell;

    if (gates->dtype != DT_F32 && gates->dtype != DT_F64)
        graph_fail(graph, ST_UNSUPPORTED, "%s is not supported here", dtype_name(gates->dtype));
    if (!require_axis(graph, gates, 3) || !require_axis(graph, weights, 2))
        return;

    const struct dim *batch = gates->shape.at[0], *positions = gates->shape.at[1];
    const struct dim *directions = gates->shape.at[2], *size = weights->shape.at[1];
    const struct dim *width = dim_mul(dims, size, dim_constant(dims, cell_gate_count(cell)));
    struct dims state = {3, {batch, directions, size}};

    graph_require(graph, dim_constant(dims, directions->low >= 1 && directions->high <= 2), gates,
                  NULL, "there must be one direction or two");
    require_shape(graph, node, RECURRENT_GATES,
                  (struct dims){4, {batch, positions, directions, width}},
                  "each gate must have a sum for each unit");
    require_shape(graph, node, RECURRENT_WEIGHTS, (struct dims){3, {directions, size, width}},
                  "each gate must have weights from each unit to each unit");
    require_shape(graph, node, RECURRENT_BIAS, (struct dims){2, {directions, size}},
                  "each unit must have a bias");
    require_shape(graph, node, RECURRENT_PEEPHOLES,
                  (struct dims){2, {directions, dim_mul(dims, size, dim_constant(dims, 3))}},
                  "each unit must have three peepholes");
    require_shape(graph, node, RECURRENT_LENGTHS, (struct dims){1, {batch}},
                  "each sequence must have one length");
    for (int i = RECURRENT_FIRST_H; i <= RECURRENT_FIRST_C; i++)
        require_shape(graph, node, i, state, "each sequence must have a state for each direction");

    node_set_output(graph, node, RECURRENT_Y, gates->dtype,
                    &(struct dims){4, {batch, positions, directions, size}});
    for (int i = RECURRENT_LAST_H; i <= RECURRENT_LAST_C; i++)
        if (has_operand(node->optional_outputs, i))
            node_set_output(graph, node, i, gates->dtype, &state);
}

/* Only sequences are apart from each other. */
static int recurrent_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)node;
    bool has_sequences = input == RECURRENT_GATES || input >= RECURRENT_LENGTHS;
    return has_sequences && axis == 0 ? 0 : AXIS_MIXED;
}

static const struct dim *count_gates(struct dim_table *dims, const struct node *node)
{
    return dims_elements(dims, &node->in[RECURRENT_GATES]->shape);
}

static const struct dim *recurrent_flops(struct dim_table *dims, const struct node *node)
{
    const struct dim *size = node->in[RECURRENT_WEIGHTS]->shape.at[1];
    return dim_mul(dims, count_gates(dims, node), dim_mul(dims, size, dim_constant(dims, 2)));
}

static int64_t recurrent_token_flops(const struct node *node)
{
    return 2 * BATCH_GROWTH * MAX(value_elements(node->in[RECURRENT_WEIGHTS]), 0);
}

static const char *recurrent_label(const struct node *node)
{
    static const char *const labels[] = {
        [CELL_RNN] = "rnn", [CELL_GRU] = "gru", [CELL_LSTM] = "lstm"};
    return labels[node->attrs.kernel.recurrent.cell];
}

/* It is never narrowed, since each step's rounding would carry into all later ones. */
const struct op op_recurrent = {
    .name = "recurrent",
    .most_inputs = RECURRENT_INPUT_COUNT,
    .most_outputs = RECURRENT_OUTPUT_COUNT,
    .attrs_bytes = sizeof(struct recurrent_attrs),
    .infer = recurrent_infer,
    .follow = recurrent_follow,
    .flops = recurrent_flops,
    .element_ops = count_gates,
    .token_flops = recurrent_token_flops,
    .label = recurrent_label,
    .may_fault = true,
};

void build_recurrent(struct graph *graph, struct value *const in[RECURRENT_INPUT_COUNT],
                     const struct recurrent_attrs *attrs, struct value *out[RECURRENT_OUTPUT_COUNT])
{
    struct node draft = {
        .op = &op_recurrent,
        .in = in,
        .in_count = RECURRENT_INPUT_COUNT,
        .attrs.kernel.recurrent = *attrs,
        .optional_outputs =
            1U << RECURRENT_LAST_H | (attrs->cell == CELL_LSTM ? 1U << RECURRENT_LAST_C : 0),
    };
    struct value *y = graph_add(graph, &draft);
    for (int i = 0; i < RECURRENT_OUTPUT_COUNT; i++)
        out[i] = graph_is_ok(graph) ? y->producer->out[i] : &graph->dummy;
}
