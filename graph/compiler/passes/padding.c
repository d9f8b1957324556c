/* padding.c: proves that a row may be cut off where its mask ends.
 *
 * Suppose that one row of an input [items, length] is n ones and then zeros, with n at least 1.
 * Compare a run on the whole row with one on the first n positions of every input. The proof shows,
 * node by node, that each value of the short run is the long run's, cut to n along its position
 * axes: those whose size is `length`. A value with no such axis is then the same in both runs.
 *
 * Most ops keep this by their layout rule, since they compute each position apart. One that works
 * along the positions keeps it only if the cut ones add nothing: keys that are hidden, or zeros in
 * a sum. So the mask's 1 and 0 are followed through the graph too. Any input may be tried as the
 * mask, and only what the graph does with it counts. */
#include <math.h>

#include "base/macros.h"
#include "graph/compiler/passes/known.h"
#include "graph/compiler/passes/passes.h"

/* Each candidate takes a walk over the graph. Text models have three. */
#define MAX_CANDIDATES 8

/* A bias within this of 0 hides no key, even as a sum of MAX_BIAS_VISITS such terms. */
#define MODERATE_BIAS 1e6
#define MAX_BIAS_VISITS 256

/* Each value's note. */
struct padding_note {
    struct known kept;          /* the elements that are before the cut on every position axis */
    struct known cut[MAX_RANK]; /* those that are past it on this position axis alone */
};

struct proof {
    struct graph *graph;
    const struct dim *length;
    bool *follows_length; /* for each of the graph's dims */
};

static struct padding_note *contents_of(const struct value *value)
{
    return value->note;
}

/* Sizes */

static bool depends_on_length(const struct proof *proof, const struct dim *dim)
{
    return dim && !dim_is_constant(dim) && proof->follows_length[dim->index];
}

static void find_dependent_dims(const struct proof *proof, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct dim *dim = proof->graph->dims->variables[i];
        bool depends = dim == proof->length || depends_on_length(proof, dim->a) ||
                       depends_on_length(proof, dim->b);
        for (size_t term = 0; term < dim->term_count; term++)
            for (int factor = 0; factor < MAX_FACTORS; factor++)
                depends |= depends_on_length(proof, dim->terms[term].factors[factor]);
        proof->follows_length[i] = depends;
    }
}

/* Bit i is set if axis i is a position axis. */
static unsigned position_axes(const struct dim *length, const struct dims *shape)
{
    unsigned axes = 0;
    for (int i = 0; i < shape->rank; i++)
        axes |= (unsigned)(shape->at[i] == length) << i;
    return axes;
}

static bool positions_are_whole_axes(const struct proof *proof, const struct dims *shape)
{
    for (int i = 0; i < shape->rank; i++)
        if (shape->at[i] != proof->length && depends_on_length(proof, shape->at[i]))
            return false;
    return true;
}

/* Attention */

/* Whether the bias hides none of the kept keys. A query that saw no key might attend to all. */
static bool is_moderate(const struct value *bias, int *visits)
{
    struct known kept = contents_of(bias)->kept;
    if (++*visits > MAX_BIAS_VISITS)
        return false;
    if (kept.is_known)
        return fabs(kept.number) <= MODERATE_BIAS;
    if (bias->kind == VALUE_CONSTANT)
        return is_bounded_by(bias, MODERATE_BIAS);

    const struct node *node = bias->producer;
    if (!node)
        return false;

    unsigned terms = node->op->view ? 1 : node->op->moved_inputs;
    if (value_function(bias, FN_ADD))
        terms = 1U << 0 | 1U << 1;
    else if (value_function(bias, FN_WHERE) && contents_of(node->in[0])->kept.is_known)
        terms = contents_of(node->in[0])->kept.number != 0 ? 1U << 1 : 1U << 2;

    for (int i = 0; i < node->in_count; i++)
        if (has_operand(terms, i) && node->in[i] && !is_moderate(node->in[i], visits))
            return false;
    return terms != 0;
}

static bool bias_lines_up(const struct proof *proof, const struct dims *bias,
                          const struct dims *scores)
{
    for (int axis = -scores->rank; axis < 0; axis++) {
        const struct dim *own = dims_from_end(bias, axis);
        if (own != &dim_one &&
            (own == proof->length) != (dims_from_end(scores, axis) == proof->length))
            return false;
    }
    return true;
}

static bool attention_ignores_cut(const struct proof *proof, const struct node *node)
{
    const struct attention_attrs *attrs = &node->attrs.kernel.attention;
    const struct value *bias = node->in[3];
    for (int i = 0; i < 3; i++)
        if (position_axes(proof->length, &node->in[i]->shape) & ~(1U << 2))
            return false;

    struct dims scores = node->in[0]->shape;
    const struct dim *queries = scores.at[2];
    const struct dim *keys = scores.at[3] = node->in[1]->shape.at[2];
    if (node->in[2]->shape.at[2] != keys || (has_band(attrs) && queries != keys) ||
        (bias && !bias_lines_up(proof, &bias->shape, &scores)))
        return false;
    if (keys != proof->length)
        return true;

    bool masks_cut = bias && dims_from_end(&bias->shape, -1) == keys &&
                     known_at_most(contents_of(bias)->cut[bias->shape.rank - 1], HIDES_KEYS);
    return (masks_cut || attrs->causal != CAUSAL_NONE) && (!bias || is_moderate(bias, &(int){0}));
}

/* The other ops that may work along a position axis */

static bool reduce_ignores_cut(const struct proof *proof, const struct node *node, int axis)
{
    struct reduce_attrs attrs = node->attrs.kernel.reduce;
    struct known cut = contents_of(node->in[0])->cut[axis];

    /* Nothing is known of the elements that are past the cut on two axes. */
    if ((attrs.axes & position_axes(proof->length, &node->in[0]->shape)) != 1U << axis)
        return false;
    return (attrs.kind == REDUCE_SUM && known_equals(cut, 0)) ||
           (attrs.kind == REDUCE_MAX && known_at_most(cut, SWALLOWS_SCORES));
}

/* Whether the node's result is the same without the cut part of an axis that it does not follow. */
static bool ignores_cut(const struct proof *proof, const struct node *node, int input, int axis)
{
    if (node->op == &op_reduce)
        return reduce_ignores_cut(proof, node, axis);
    if (node->op == &op_cumsum)
        return !node->attrs.kernel.cumsum.reverse;
    return node->op == &op_gather && input == 0 && known_equals(known_scalar(node->in[1]), 0);
}

/* Nodes */

/* Checks each axis of an input, and says what the input holds for each part of the result. */
static bool carry_input(const struct proof *proof, const struct node *node, int input,
                        struct padding_note *carried, unsigned *sources)
{
    const struct dims *shape = &node->in[input]->shape;
    const struct dims *result = &node->out[0]->shape;
    const struct padding_note *own = contents_of(node->in[input]);

    carried->kept = own->kept;
    for (int i = 0; i < MAX_RANK; i++)
        carried->cut[i] = own->kept;

    for (int axis = 0; axis < shape->rank; axis++) {
        int to = node->op->follow(proof->graph->dims, node, input, axis);
        bool reaches_positions = to != AXIS_MIXED && result->at[to] == proof->length;

        if (shape->at[axis] != proof->length) {
            if (reaches_positions && shape->at[axis] != &dim_one)
                return false;
        } else if (reaches_positions) {
            carried->cut[to] = own->cut[axis];
            *sources |= 1U << to;
        } else if (to != AXIS_MIXED || !ignores_cut(proof, node, input, axis)) {
            return false;
        }
    }
    return true;
}

/* Whether the op can make a position axis that is the same up to any cut. */
static bool makes_positions(const struct node *node)
{
    const struct op *op = node->op;
    return op == &op_expand || op == &op_range || op == &op_slice || op == &op_cumsum;
}

static struct known follow_number(const struct node *node,
                                  const struct known inputs[FUNCTION_MAX_INPUTS])
{
    if (node->op->view)
        return inputs[0];
    if (node->op != &op_elementwise)
        return (struct known){0};

    struct known result = known_result(node, inputs);
    for (int i = 0; i < 2 && !result.is_known && value_function(node->out[0], FN_ADD); i++)
        if (known_at_most(inputs[i], SWALLOWS_SCORES))
            result = inputs[i];
    return result;
}

static bool prove_by_layout(const struct proof *proof, const struct node *node)
{
    /* Numbers are followed only through functions and views, so later inputs share one entry. */
    struct padding_note carried[FUNCTION_MAX_INPUTS + 1] = {0};
    unsigned sources = 0;
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] &&
            !carry_input(proof, node, i, &carried[MIN(i, FUNCTION_MAX_INPUTS)], &sources))
            return false;

    unsigned axes = position_axes(proof->length, &node->out[0]->shape);
    if (axes != sources && !makes_positions(node))
        return false;

    struct padding_note *result = contents_of(node->out[0]);
    struct known inputs[FUNCTION_MAX_INPUTS];
    for (int i = 0; i < FUNCTION_MAX_INPUTS; i++)
        inputs[i] = carried[i].kept;
    result->kept = follow_number(node, inputs);

    for (int axis = 0; axes >> axis; axis++) {
        for (int i = 0; i < FUNCTION_MAX_INPUTS; i++)
            inputs[i] = carried[i].cut[axis];
        result->cut[axis] = follow_number(node, inputs);
    }
    return true;
}

static bool prove_node(const struct proof *proof, const struct node *node)
{
    /* The layout rule speaks of the first output, so the others must be laid out alike. */
    unsigned axes = position_axes(proof->length, &node->out[0]->shape);
    for (int i = 0; i < node->out_count; i++)
        if (node->out[i] && (!positions_are_whole_axes(proof, &node->out[i]->shape) ||
                             position_axes(proof->length, &node->out[i]->shape) != axes))
            return false;

    if (node->takes_request_attrs)
        return false;
    return node->op == &op_attention ? attention_ignores_cut(proof, node)
                                     : prove_by_layout(proof, node);
}

/* The whole graph */

static bool prove_source(const struct proof *proof, const struct value *source,
                         const struct value *mask)
{
    *contents_of(source) = (struct padding_note){.kept = known_scalar(source)};
    if (source == mask)
        *contents_of(source) = (struct padding_note){known_number(1), {[1] = known_number(0)}};

    for (int64_t i = 0; source->kind == VALUE_SIZES && i < value_elements(source); i++)
        if (depends_on_length(proof, source->contents[i]))
            return false;
    return true;
}

/* A row's kept positions must be the first bytes of the row, also in inputs that nothing reads. */
static bool rows_start_with_positions(const struct proof *proof, const struct dim *item_symbol)
{
    const struct contract *contract = proof->graph->contract;
    for (size_t i = 0; i < contract->input_count; i++) {
        const struct dims *shape = &contract->inputs[i].shape;
        unsigned axes = position_axes(proof->length, shape);
        if (axes != 0 && (axes != 1U << 1 || shape->at[0] != item_symbol))
            return false;
    }
    return true;
}

static bool prove_graph(const struct proof *proof, const struct value *mask)
{
    const struct graph *graph = proof->graph;
    for (size_t i = 0; i < graph->source_count; i++)
        if (!prove_source(proof, graph->sources[i], mask))
            return false;
    for (size_t i = 0; i < graph->node_count; i++)
        if (!prove_node(proof, graph->nodes[i]))
            return false;

    /* Rows are cut by the shapes that the contract states. */
    for (size_t i = 0; i < graph->contract->output_count; i++)
        if (!dims_equal(&graph->outputs[i]->shape, &graph->contract->outputs[i].shape))
            return false;
    return true;
}

static void add_notes(struct graph *graph)
{
    for (size_t i = 0; i < graph->source_count; i++)
        graph->sources[i]->note = graph_alloc(graph, 1, sizeof(struct padding_note));
    for (size_t i = 0; i < graph->node_count; i++)
        for (int j = 0; j < graph->nodes[i]->out_count; j++)
            if (graph->nodes[i]->out[j])
                graph->nodes[i]->out[j]->note = graph_alloc(graph, 1, sizeof(struct padding_note));
}

static bool could_be_mask(const struct value *value, const struct dim *item_symbol)
{
    const struct dims *shape = &value->shape;
    return value->kind == VALUE_INPUT && shape->rank == 2 && shape->at[0] == item_symbol &&
           shape->at[1]->kind == DIM_SYMBOL;
}

const struct value *graph_padding_mask(struct graph *graph, const struct dim *item_symbol)
{
    /* Dims that the proof makes on its way are no value's size. */
    size_t dim_count = graph->dims->count;
    struct proof proof = {graph, .follows_length = graph_alloc(graph, dim_count, sizeof(bool))};

    int tried = 0;
    for (size_t i = 0; i < graph->source_count && tried < MAX_CANDIDATES; i++) {
        const struct value *mask = graph->sources[i];
        if (!could_be_mask(mask, item_symbol))
            continue;

        if (tried++ == 0)
            add_notes(graph);
        if (!graph_is_ok(graph))
            break;

        proof.length = mask->shape.at[1];
        find_dependent_dims(&proof, dim_count);
        if (rows_start_with_positions(&proof, item_symbol) && prove_graph(&proof, mask))
            return mask;
    }
    return NULL;
}
