/* items.c: proves that a request may be cut along its leading axis.
 *
 * The proof follows that axis through the graph by its size, the item symbol. A value may have one
 * axis whose size is a multiple of the symbol, with the items one after another along it, and
 * nothing else may depend on the symbol. Every op must then carry that axis from its inputs to its
 * outputs without mixing it. */
#include "graph/compiler/passes/passes.h"

enum {
    NO_ITEM_AXIS = -2,
    TANGLED = -3,
};

static int item_axis(struct dim_table *dims, const struct dims *shape)
{
    int found = NO_ITEM_AXIS;
    for (int i = 0; i < shape->rank; i++) {
        if (!shape->at[i]->has_first)
            continue;

        const struct dim *each = dim_div_exact(dims, shape->at[i], dims->variables[0]);
        if (found != NO_ITEM_AXIS || !each || each->has_first)
            return TANGLED;
        found = i;
    }
    return found;
}

static bool carries_items(struct dim_table *dims, const struct node *node,
                          const struct dims *result)
{
    int to = item_axis(dims, result);
    if (to == TANGLED || node->op->is_random)
        return false;

    bool has_source = false;
    for (int i = 0; i < node->in_count; i++) {
        if (!node->in[i])
            continue;

        const struct dims *shape = &node->in[i]->shape;
        int from = item_axis(dims, shape);
        has_source |= from >= 0;

        /* Any other axis that ran along the items would give each a different constant. */
        for (int axis = 0; axis < shape->rank; axis++) {
            bool runs_along = node->op->follow(dims, node, i, axis) == to;
            if (axis == from ? !runs_along : runs_along && shape->at[axis] != &dim_one)
                return false;
        }

        /* Only a reshape may change how many positions an item has along the axis. */
        if (from >= 0 && !node->op->view && shape->at[from] != result->at[to])
            return false;
    }

    /* Only repetition may bring the axis in: a range along it would number the items. */
    return has_source || to == NO_ITEM_AXIS || node->op->broadcasts;
}

static bool leads_with(struct dim_table *dims, const struct dims *shape, const struct dim *symbol)
{
    return item_axis(dims, shape) == 0 && shape->at[0] == symbol;
}

const struct dim *graph_item_symbol(struct graph *graph)
{
    struct dim_table *dims = graph->dims;
    const struct contract *contract = graph->contract;
    if (dims->count == 0 || dims->variables[0]->has_elements)
        return NULL;
    const struct dim *symbol = dims->variables[0];

    for (size_t i = 0; i < contract->input_count; i++) {
        const struct dims *shape = &contract->inputs[i].shape;
        if (item_axis(dims, shape) != NO_ITEM_AXIS && !leads_with(dims, shape, symbol))
            return NULL;
    }
    for (size_t i = 0; i < contract->output_count; i++)
        if (!leads_with(dims, &contract->outputs[i].shape, symbol))
            return NULL;

    for (size_t i = 0; i < graph->source_count; i++) {
        const struct value *sizes = graph->sources[i];
        for (int64_t at = 0; sizes->kind == VALUE_SIZES && at < value_elements(sizes); at++)
            if (sizes->contents[at]->has_first)
                return NULL;
    }

    for (size_t i = 0; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        for (int j = 0; j < node->out_count; j++)
            if (node->out[j] && !carries_items(dims, node, &node->out[j]->shape))
                return NULL;
    }
    return symbol;
}
