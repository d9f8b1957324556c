/* ops_recurrent.c: ONNX's LSTM, GRU and RNN.
 *
 * Each is two steps. What the input adds to the gates is one product for all positions of all
 * requests, and only what the state adds is left to `recurrent`. We put the batch first, where ONNX
 * by default has the positions, and between two layers those transposes cancel. */
#include <math.h>
#include <strings.h>

#include "base/macros.h"
#include "graph/ops/recurrent.h"
#include "models/onnx/import.h"

enum {
    IN_X,
    IN_W,
    IN_R,
    IN_B,
    IN_LENGTHS,
    IN_FIRST_H,
    IN_FIRST_C,
    IN_PEEPHOLES,
    IN_W_SCALE, /* and its zero point, in DynamicQuantizeLSTM */
    IN_R_SCALE = IN_W_SCALE + 2,
};

/* Attributes */

static const struct named_function {
    const char *name;
    struct gate_function defaults;
    int parameters; /* alpha is the first, and beta the second */
} named_functions[] = {
    [GATE_SIGMOID] = {"Sigmoid", {GATE_SIGMOID, 0, 0}, 0},
    [GATE_TANH] = {"Tanh", {GATE_TANH, 0, 0}, 0},
    {"Relu", {GATE_RELU, 0, 0}, 0},
    {"HardSigmoid", {GATE_HARD_SIGMOID, 0.2F, 0.5F}, 2},
    {"Affine", {GATE_AFFINE, 1, 0}, 2},
    {"LeakyRelu", {GATE_LEAKY_RELU, 0.01F, 0}, 1},
    {"ThresholdedRelu", {GATE_THRESHOLDED_RELU, 1, 0}, 1},
    {"ScaledTanh", {GATE_SCALED_TANH, 1, 1}, 2},
    {"Elu", {GATE_ELU, 1, 0}, 1},
    {"Softsign", {GATE_SOFTSIGN, 0, 0}, 0},
    {"Softplus", {GATE_SOFTPLUS, 0, 0}, 0},
};

static const struct named_function *find_function(struct import *import, ProtobufCBinaryData given)
{
    const char *name = graph_text(import->graph, "%.*s", (int)MIN(given.len, 40),
                                  given.len > 0 ? (const char *)given.data : "");
    for (size_t i = 0; i < COUNT_OF(named_functions); i++)
        if (strcasecmp(name, named_functions[i].name) == 0)
            return &named_functions[i];

    graph_fail(import->graph, ST_UNSUPPORTED, "the activation '%s' is not supported", name);
    return named_functions;
}

/* A list of alphas or betas. The functions that need one take theirs in turn, but those of an RNN
 * have one each if there are enough, as in ONNX Runtime. */
struct parameter_list {
    const Onnx__Attribute *numbers;
    size_t next;
    bool has_one_for_each;
};

static struct parameter_list read_parameters(struct import *import, const char *name,
                                             int directions)
{
    const Onnx__Attribute *numbers = attribute_find(import, name, ONNX__ATTRIBUTE__TYPE__FLOATS);
    return (struct parameter_list){numbers, 0,
                                   import->variant == CELL_RNN && numbers &&
                                       numbers->n_floats >= (size_t)directions};
}

static void take_parameter(struct parameter_list *list, bool is_needed, float *parameter)
{
    if (is_needed && list->numbers && list->next < list->numbers->n_floats)
        *parameter = list->numbers->floats[list->next];
    list->next += is_needed || list->has_one_for_each;
}

static void read_functions(struct import *import, int directions, struct recurrent_attrs *attrs)
{
    int each = attrs->cell == CELL_LSTM ? 3 : attrs->cell == CELL_GRU ? 2 : 1;
    struct parameter_list alphas = read_parameters(import, "activation_alpha", directions);
    struct parameter_list betas = read_parameters(import, "activation_beta", directions);
    const Onnx__Attribute *names =
        attribute_find(import, "activations", ONNX__ATTRIBUTE__TYPE__STRINGS);

    /* ONNX's own default for an RNN lists two, whatever the direction. */
    size_t given = names ? names->n_strings : 0;
    if (given > 0 && given != (size_t)each * (size_t)directions && !(each == 1 && given == 2)) {
        graph_fail(import->graph, ST_INVALID, "it has %zu activations, but needs %d", given,
                   each * directions);
        return;
    }

    for (int i = 0; i < each * directions; i++) {
        enum gate_function_kind usual = each > 1 && i % each == 0 ? GATE_SIGMOID : GATE_TANH;
        const struct named_function *named =
            given > 0 ? find_function(import, names->strings[i]) : &named_functions[usual];

        struct gate_function *function = &attrs->functions[i / each][i % each];
        *function = named->defaults;
        take_parameter(&alphas, named->parameters >= 1, &function->alpha);
        take_parameter(&betas, named->parameters >= 2, &function->beta);
    }
}

/* Returns the number of directions. */
static int read_attributes(struct import *import, struct recurrent_attrs *attrs)
{
    static const char *const choices[] = {"forward", "reverse", "bidirectional", NULL};
    int choice = attribute_choice(import, "direction", choices);
    int directions = choice == 2 ? 2 : 1;

    attrs->cell = (enum cell)import->variant;
    attrs->is_reversed = choice == 1;
    attrs->clip = (float)attribute_float(import, "clip", INFINITY);
    if (!(attrs->clip > 0))
        graph_fail(import->graph, ST_INVALID, "attribute 'clip' must be positive");

    if (attrs->cell == CELL_GRU)
        attrs->resets_product = attribute_int(import, "linear_before_reset", 0) != 0;
    if (attrs->cell == CELL_LSTM)
        attrs->couples_gates = attribute_int(import, "input_forget", 0) != 0;
    read_functions(import, directions, attrs);
    return directions;
}

/* Operands */

static struct value *optional_input(struct import *import, size_t input)
{
    return input < import->in_count ? import->in[input] : NULL;
}

static struct value *widened_input(struct import *import, size_t input)
{
    struct value *value = optional_input(import, input);
    return value ? widen(import->graph, value) : NULL;
}

static bool require_rank(struct graph *graph, const struct value *value, int rank)
{
    if (value && value->shape.rank != rank)
        graph_fail(graph, ST_INVALID, "%s is %s, but must have rank %d", value_name(value),
                   dims_text(&value->shape).text, rank);
    return graph_is_ok(graph);
}

static void require_biases(struct graph *graph, const struct value *b, const struct dim *directions,
                           const struct dim *size, enum cell cell)
{
    struct dim_table *dims = graph->dims;
    const struct dim *width =
        dim_mul(dims, size, dim_constant(dims, INT64_C(2) * cell_gate_count(cell)));
    graph_require(graph,
                  dim_min(dims, dim_equal(dims, b->shape.at[0], directions),
                          dim_equal(dims, b->shape.at[1], width)),
                  b, NULL, "each direction must have two biases for each gate of each unit");
}

/* B has the input's bias for each gate, and then the state's. They are summed into the first,
 * except for the one that a GRU's reset gate multiplies, which becomes `inner`. */
static struct value *sum_biases(struct graph *graph, struct value *b, const struct dim *size,
                                struct value **inner)
{
    struct value *halves = split_axis(graph, b, 1, dim_constant(graph->dims, 2), NULL);
    struct value *of_input = take_at(graph, halves, 1, 0), *of_state = take_at(graph, halves, 1, 1);

    if (inner) {
        const struct dim *gates = dim_add(graph->dims, size, size);
        *inner = build_slice(graph, of_state, 1, gates, size, 1);
        struct value *zeros =
            build_expand(graph, graph_scalar(graph, b->dtype, 0), &(*inner)->shape);
        of_state = build_concat(
            graph, (struct value *[]){build_slice(graph, of_state, 1, &dim_zero, gates, 1), zeros},
            2, 1);
    }
    return join_axes(graph, build_binary(graph, FN_ADD, of_input, of_state), 0, 2);
}

/* With the weights W [D,G*H,I] and R [D,G*H,H] as floats. */
static void import_layer(struct import *import, struct value *w, struct value *r)
{
    struct graph *graph = import->graph;
    struct recurrent_attrs attrs = {0};
    const struct dim *directions = dim_constant(import->dims, read_attributes(import, &attrs));
    bool is_batch_first = attribute_int(import, "layout", 0) != 0;

    struct value *x = widened_input(import, IN_X), *b = widened_input(import, IN_B);
    if (!require_rank(graph, x, 3) || !require_rank(graph, w, 3) || !require_rank(graph, r, 3) ||
        !require_rank(graph, b, 2))
        return;

    const struct dim *size = r->shape.at[2];
    if (attribute_find(import, "hidden_size", ONNX__ATTRIBUTE__TYPE__INT)) {
        const struct dim *stated =
            dim_constant(import->dims, attribute_int(import, "hidden_size", 0));
        graph_require(graph, dim_equal(import->dims, size, stated), r, NULL,
                      "its last dimension must be the attribute 'hidden_size'");
    }
    graph_require(graph, dim_less(import->dims, &dim_zero, size), r, NULL, "it must have units");
    graph_require(graph, dim_equal(import->dims, w->shape.at[0], directions), w, NULL,
                  "it must have weights for each direction");

    struct value *in[RECURRENT_INPUT_COUNT] = {
        [RECURRENT_WEIGHTS] = build_swap_axes(graph, r, 1, 2),
        [RECURRENT_PEEPHOLES] = widened_input(import, IN_PEEPHOLES),
        [RECURRENT_LENGTHS] = optional_input(import, IN_LENGTHS),
        [RECURRENT_FIRST_H] = widened_input(import, IN_FIRST_H),
        [RECURRENT_FIRST_C] = widened_input(import, IN_FIRST_C),
    };
    for (int i = RECURRENT_FIRST_H; i <= RECURRENT_FIRST_C && !is_batch_first; i++)
        in[i] = in[i] ? build_swap_axes(graph, in[i], 0, 1) : NULL;
    if (b) {
        require_biases(graph, b, directions, size, attrs.cell);
        b = sum_biases(graph, b, size, attrs.resets_product ? &in[RECURRENT_BIAS] : NULL);
    }

    x = is_batch_first ? x : build_swap_axes(graph, x, 0, 1);
    w = build_swap_axes(graph, join_axes(graph, w, 0, 2), 0, 1);
    in[RECURRENT_GATES] =
        split_axis(graph, build_product(graph, &op_matmul, x, w, b, FN_COPY), 2, directions, NULL);

    struct value *out[RECURRENT_OUTPUT_COUNT];
    build_recurrent(graph, in, &attrs, out);
    for (int i = 0; i < RECURRENT_OUTPUT_COUNT && out[i] && graph_is_ok(graph); i++) {
        struct value *result = build_cast(graph, out[i], import->in[IN_X]->dtype);
        import->out[i] =
            is_batch_first ? result : move_axis(graph, result, 0, result->shape.rank - 2);
    }
}

static void import_recurrent(struct import *import)
{
    import_layer(import, widened_input(import, IN_W), widened_input(import, IN_R));
}

/* Codes [D,K,G*H], with a scale and a zero point for each direction or each column, as [D,G*H,K].
 */
static struct value *dequantized(struct import *import, size_t input, size_t scale_input)
{
    struct graph *graph = import->graph;
    struct value *codes = build_swap_axes(graph, import->in[input], 1, 2);
    struct value *scale = import->in[scale_input], *zero = import->in[scale_input + 1];
    if (!scale || !zero)
        return graph_fail(graph, ST_INVALID, "its weights need a scale and a zero point");

    zero = align_at(graph, build_cast(graph, zero, DT_F32), 0, 3);
    return build_binary(graph, FN_MUL,
                        build_binary(graph, FN_SUB, build_cast(graph, codes, DT_F32), zero),
                        align_at(graph, scale, 0, 3));
}

/* ONNX Runtime also rounds the input and each step's state to 8 bits. They stay floats here. */
static void import_quantized_lstm(struct import *import)
{
    import_layer(import, dequantized(import, IN_W, IN_W_SCALE),
                 dequantized(import, IN_R, IN_R_SCALE));
}

const struct onnx_op onnx_recurrent_ops[] = {
    {"GRU", 3, 6, import_recurrent, CELL_GRU},
    {"LSTM", 3, 8, import_recurrent, CELL_LSTM},
    {"RNN", 3, 6, import_recurrent, CELL_RNN},
    {0},
};

const struct onnx_op onnx_quantized_recurrent_ops[] = {
    {"DynamicQuantizeLSTM", 3, 12, import_quantized_lstm, CELL_LSTM},
    {0},
};
