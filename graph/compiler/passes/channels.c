/* channels.c: keeps images channels-last from one convolution to the next.
 *
 * A file holds images as [N,C,spatial..], so each window op is imported between two transposes.
 * Here the one after it moves down through the ops that can work in either order, until it meets
 * the next one's and they cancel. A transpose is only a view, so one that is left costs nothing. */
#include "base/macros.h"
#include "graph/compiler/passes/passes.h"

/* How many values to look back through for a window op. It keeps the work for a node constant. */
#define MAX_ANCESTORS 32

/* Where channels-last keeps an axis of channels-first. */
static int stored_axis(int axis, int rank)
{
    return axis == 0 ? 0 : axis == 1 ? rank - 1 : axis - 1;
}

/* Other tensors are transposed for reasons of their own, and are left as they are. */
static bool comes_from_window(const struct value *value)
{
    const struct node *ancestors[MAX_ANCESTORS] = {value->producer};
    int count = value->producer != NULL;

    for (int i = 0; i < count; i++) {
        const struct node *node = ancestors[i];
        if (node->op == &op_conv || node->op == &op_conv_transpose || node->op == &op_pool)
            return true;
        if (node->op == &op_transpose || node->op == &op_reshape)
            continue;

        for (int j = 0; j < MIN(node->in_count, MAX_ANCESTORS) && count < MAX_ANCESTORS; j++)
            if (node->in[j] && node->in[j]->producer)
                ancestors[count++] = node->in[j]->producer;
    }
    return false;
}

static bool is_stored_channels_last(const struct value *value, int rank)
{
    const struct node *transpose = value ? value_producer(value, &op_transpose) : NULL;
    if (!transpose || value->shape.rank != rank || rank < 3)
        return false;

    for (int i = 0; i < rank; i++)
        if (transpose->attrs.permutation[i] != stored_axis(i, rank))
            return false;
    return comes_from_window(transpose->in[0]);
}

static struct value *to_channels_last(struct graph *graph, struct value *x, int rank)
{
    struct dims shape = {.rank = rank};
    int permutation[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        shape.at[i] = dims_from_end(&x->shape, i - rank);
        permutation[stored_axis(i, rank)] = i;
    }
    return build_transpose(graph, build_reshape(graph, x, &shape), permutation);
}

static struct value *to_channels_first(struct graph *graph, struct value *x)
{
    int permutation[MAX_RANK] = {0};
    for (int i = 0; i < x->shape.rank; i++)
        permutation[i] = stored_axis(i, x->shape.rank);
    return build_transpose(graph, x, permutation);
}

static unsigned stored_axes(unsigned axes, int rank)
{
    unsigned stored = 0;
    for (int i = 0; i < rank; i++)
        stored |= (axes >> i & 1) << stored_axis(i, rank);
    return stored;
}

static struct dims stored_order(const struct dim *const *list, int rank)
{
    struct dims stored = {.rank = rank};
    for (int i = 0; i < rank; i++)
        stored.at[stored_axis(i, rank)] = list[i];
    return stored;
}

/* A bit for each input that is an image; 0 if the op cannot work in another order. */
static unsigned image_inputs(const struct node *node)
{
    const struct op *op = node->op;
    if (op == &op_elementwise || op == &op_concat)
        return ALL_OPERANDS;
    if (op == &op_gather)
        return node->in[1]->shape.rank == 1;
    return op == &op_reduce || op == &op_slice || op == &op_pad;
}

static void renumber_axes(struct graph *graph, struct node *draft, int rank)
{
    union op_attrs *attrs = &draft->attrs.kernel;
    draft->shape = stored_order(draft->out[0]->shape.at, rank);

    if (draft->op == &op_concat || draft->op == &op_gather) {
        attrs->axis = stored_axis(attrs->axis, rank);
    } else if (draft->op == &op_reduce) {
        attrs->reduce.axes = stored_axes(attrs->reduce.axes, rank);
    } else if (draft->op == &op_slice) {
        draft->attrs.slice.axis = stored_axis((int)draft->attrs.slice.axis, rank);
    } else if (draft->op == &op_pad) {
        struct dims before = stored_order(draft->in[2]->contents, rank);
        draft_set_input(graph, draft, 2,
                        graph_sizes(graph, DT_I64, &(struct shape){1, {rank}}, before.at));
        attrs->pad.axes = stored_axes(attrs->pad.axes, rank);
    }
}

struct value *rule_keep_channels_last(struct graph *graph, const struct node *node,
                                      const struct node *original)
{
    (void)original;
    int rank = node->out[0]->shape.rank;
    unsigned images = image_inputs(node);

    bool has_transpose = false;
    for (int i = 0; i < node->in_count; i++)
        has_transpose |= has_operand(images, i) && is_stored_channels_last(node->in[i], rank);
    if (!has_transpose)
        return NULL;

    struct node draft = *node;
    renumber_axes(graph, &draft, rank);
    for (int i = 0; i < node->in_count; i++)
        if (has_operand(images, i) && node->in[i])
            draft_set_input(graph, &draft, i, to_channels_last(graph, node->in[i], rank));
    return to_channels_first(graph, graph_add(graph, &draft));
}
