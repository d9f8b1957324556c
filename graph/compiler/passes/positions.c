/* positions.c: sees through masks that are built from positions.
 *
 * transformers writes a padding mask as `query >= 0 and mask[batch, key]`, over ranges of all three
 * indices. Here an integer tensor is read as a function of its own indices, where that function is
 * offset + sum(index[i] * stride[i]). Such a function is exactly a view, so the view ops carry it
 * along as they carry addresses. A comparison that always holds then becomes a constant, and a
 * gather that takes everything in order becomes a reshape. What is left of the mask has no query
 * axis, and attention reads it as one number for each key. */
#include "graph/compiler/passes/positions.h"

#include "graph/compiler/passes/passes.h"

/* Real masks need 6. Each level may branch in two, so this also bounds the work. */
#define MAX_DEPTH 10

static bool read_affine(struct graph *graph, const struct value *value, int depth,
                        struct view *out);

static struct view uniform(const struct dims *shape, const struct dim *number)
{
    struct view view = {.shape = *shape, .offset = number};
    for (int i = 0; i < MAX_RANK; i++)
        view.strides[i] = &dim_zero;
    return view;
}

static bool is_uniform(const struct view *view)
{
    for (int i = 0; i < view->shape.rank; i++)
        if (view->strides[i] != &dim_zero)
            return false;
    return true;
}

/* sum += term * factor, for functions of one shape. */
static void accumulate(struct dim_table *dims, struct view *sum, const struct view *term,
                       const struct dim *factor)
{
    sum->offset = dim_add(dims, sum->offset, dim_mul(dims, term->offset, factor));
    for (int i = 0; i < sum->shape.rank; i++)
        sum->strides[i] = dim_add(dims, sum->strides[i], dim_mul(dims, term->strides[i], factor));
}

static bool read_operands(struct graph *graph, const struct node *node, int depth,
                          struct view operands[2])
{
    for (int i = 0; i < 2; i++) {
        struct view own;
        if (!read_affine(graph, node->in[i], depth + 1, &own))
            return false;
        operands[i] = view_broadcast(graph->dims, &own, &node->out[0]->shape);
    }
    return true;
}

static bool read_arithmetic(struct graph *graph, const struct value *value, int depth,
                            struct view *out)
{
    struct dim_table *dims = graph->dims;
    bool is_sum = value_function(value, FN_ADD);
    bool is_product = value_function(value, FN_MUL);
    struct view operands[2];
    if (!value->producer || !(is_sum || is_product || value_function(value, FN_SUB)) ||
        !read_operands(graph, value->producer, depth, operands))
        return false;

    if (!is_product) {
        *out = operands[0];
        accumulate(dims, out, &operands[1], dim_constant(dims, is_sum ? 1 : -1));
        return true;
    }

    int scalar = is_uniform(&operands[0]) ? 0 : 1;
    *out = uniform(&value->shape, &dim_zero);
    accumulate(dims, out, &operands[1 - scalar], operands[scalar].offset);
    return is_uniform(&operands[scalar]);
}

static bool read_affine(struct graph *graph, const struct value *value, int depth, struct view *out)
{
    if (value->dtype != DT_I64 || depth > MAX_DEPTH)
        return false;

    if (value->contents && value_elements(value) == 1) {
        *out = uniform(&value->shape, value->contents[0]);
        return !value->contents[0]->has_elements;
    }

    const struct node *node = value->producer;
    struct view operands[2];
    if (node && node->op->view)
        return read_affine(graph, node->in[0], depth + 1, &operands[0]) &&
               node->op->view(graph->dims, node, &operands[0], out);

    if (node && node->op == &op_range && read_operands(graph, node, depth, operands)) {
        *out = operands[0];
        out->strides[0] = operands[1].offset;
        return true;
    }
    return read_arithmetic(graph, value, depth, out);
}

bool read_positions(struct graph *graph, const struct value *value, struct view *out)
{
    return read_affine(graph, value, 0, out);
}

/* Whether no element is below `low`. */
static bool is_at_least(const struct view *function, int64_t low)
{
    for (int i = 0; i < function->shape.rank; i++)
        if (function->strides[i]->low < 0)
            return false;
    return function->offset->low >= low;
}

/* 1 where the last element is below `limit`, else 0. */
static const struct dim *ends_below(struct dim_table *dims, const struct view *function,
                                    const struct dim *limit)
{
    const struct dim *last = function->offset;
    for (int i = 0; i < function->shape.rank; i++) {
        const struct dim *steps = dim_sub(dims, function->shape.at[i], &dim_one);
        last = dim_add(dims, last, dim_mul(dims, steps, function->strides[i]));
    }
    return dim_less(dims, last, limit);
}

static struct value *resolve_comparison(struct graph *graph, const struct node *node)
{
    struct value *result = node->out[0];
    bool is_strict = value_function(result, FN_LESS);
    struct view operands[2];
    if (!(is_strict || value_function(result, FN_LESS_EQUAL)) ||
        !read_operands(graph, node, 0, operands))
        return NULL;

    accumulate(graph->dims, &operands[1], &operands[0], dim_constant(graph->dims, -1));
    if (!is_at_least(&operands[1], is_strict))
        return NULL;
    return build_expand(graph, graph_scalar(graph, DT_BOOL, 1), &result->shape);
}

/* Takes over from a gather the check of its indices. */
static void require_in_range(struct graph *graph, const struct node *node, const struct dim *holds)
{
    graph_require(graph, holds, node->in[0], node->out[0],
                  "the first is too short for the positions that the second takes from it");
}

/* `place` says which position of the data's first `axes` axes, taken as one, each index picks. It
 * must take every row in order, but may take only the start of each: with past keys, the length of
 * a mask is a size of its own. */
static struct value *resolve_gather(struct graph *graph, const struct node *node, int axes,
                                    const struct view *place)
{
    struct dim_table *dims = graph->dims;
    struct value *data = node->in[0];
    const struct dims *result = &node->out[0]->shape;

    /* The data in the result's shape, with 1 wherever the place does not move. */
    struct dims narrow = *result;
    const struct dim *covered = &dim_one;
    int moving[MAX_RANK];
    int count = 0;
    for (int i = place->shape.rank - 1; i >= 0; i--) {
        if (place->strides[i] == &dim_zero || place->shape.at[i] == &dim_one) {
            narrow.at[i] = &dim_one;
            continue;
        }

        if (count == 1 && place->strides[i]->kind == DIM_SYMBOL)
            covered = narrow.at[moving[0]] = place->strides[i];
        if (place->strides[i] != covered)
            return NULL;
        covered = dim_mul(dims, covered, place->shape.at[i]);
        moving[count++] = i;
    }
    if (place->offset != &dim_zero || covered != dims_product(dims, &data->shape, 0, axes))
        return NULL;

    data = build_reshape(graph, data, &narrow);
    if (count > 0) {
        const struct dim *taken = result->at[moving[0]];
        require_in_range(graph, node, dim_less_equal(dims, taken, narrow.at[moving[0]]));
        data = build_slice(graph, data, moving[0], &dim_zero, taken, 1);
    }
    return build_expand(graph, data, result);
}

/* Its indices are a stack of one function for each axis. */
static struct value *resolve_gather_nd(struct graph *graph, const struct node *node)
{
    struct dim_table *dims = graph->dims;
    const struct dims *data = &node->in[0]->shape;
    const struct node *stack = value_producer(node->in[1], &op_concat);
    int axes = (int)dims_from_end(&node->in[1]->shape, -1)->low;
    if (!stack || stack->attrs.kernel.axis != node->in[1]->shape.rank - 1 ||
        axes != stack->in_count)
        return NULL;

    struct dims shape = node->in[1]->shape;
    shape.rank--;
    struct view place = uniform(&shape, &dim_zero);
    const struct dim *is_in_range = &dim_one;
    for (int i = 0; i < axes; i++) {
        struct view index;
        if (!read_affine(graph, stack->in[i], 0, &index) ||
            index.shape.at[--index.shape.rank] != &dim_one || !dims_equal(&index.shape, &shape) ||
            !is_at_least(&index, 0))
            return NULL;
        is_in_range = dim_min(dims, is_in_range, ends_below(dims, &index, data->at[i]));
        accumulate(dims, &place, &index, dims_product(dims, data, i + 1, axes));
    }

    struct value *result =
        is_in_range == &dim_zero ? NULL : resolve_gather(graph, node, axes, &place);
    if (result)
        require_in_range(graph, node, is_in_range);
    return result;
}

struct value *rule_resolve_positions(struct graph *graph, const struct node *node,
                                     const struct node *original)
{
    (void)original;
    struct view place;
    if (node->op == &op_gather && node->attrs.kernel.axis == 0 &&
        read_affine(graph, node->in[1], 0, &place))
        return resolve_gather(graph, node, 1, &place);
    if (node->op == &op_gather_nd && node->attrs.kernel.axis == 0)
        return resolve_gather_nd(graph, node);
    return resolve_comparison(graph, node);
}
