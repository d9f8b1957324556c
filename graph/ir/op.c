#include "graph/ir/op.h"

#include "base/macros.h"

const char *value_name(const struct value *value)
{
    while (!value->name && value->producer && value->producer->op->view)
        value = value->producer->in[0];
    return value->name ? value->name : "an operand";
}

bool require_sane_shape(struct graph *graph, const struct dims *shape)
{
    struct shape least = {.rank = shape->rank};
    for (int i = 0; i < shape->rank; i++)
        least.dims[i] = dim_is_constant(shape->at[i]) ? shape->at[i]->low : 1;

    struct error cause;
    if (shape_check(&least, &cause) != ST_OK)
        graph_fail(graph, ST_INVALID, "%s", cause.text);
    return graph_is_ok(graph);
}

void node_set_output(struct graph *graph, struct node *node, int output, enum dtype dtype,
                     const struct dims *shape)
{
    if (!require_sane_shape(graph, shape))
        return;

    struct value *value = graph_alloc(graph, 1, sizeof *value);
    if (value)
        *value = (struct value){.dtype = dtype, .shape = *shape, .producer = node};
    node->out[output] = value;
}

bool require_axis(struct graph *graph, const struct value *value, int axis)
{
    if (axis < 0 || axis >= value->shape.rank)
        graph_fail(graph, ST_INVALID, "%s is %s, which has no axis %d", value_name(value),
                   dims_text(&value->shape).text, axis);
    return graph_is_ok(graph);
}

bool require_same_dtype(struct graph *graph, const struct node *node)
{
    const struct value *first = node->in[0];
    for (int i = 1; i < node->in_count; i++)
        if (node->in[i] && node->in[i]->dtype != first->dtype)
            graph_fail(graph, ST_INVALID, "%s is %s and %s is %s; they must have one datatype",
                       value_name(first), dtype_name(first->dtype), value_name(node->in[i]),
                       dtype_name(node->in[i]->dtype));
    return graph_is_ok(graph);
}

bool require_floats(struct graph *graph, const struct node *node)
{
    if (!dtype_is_float(node->in[0]->dtype))
        graph_fail(graph, ST_UNSUPPORTED, "%s is %s, but only float types are supported",
                   value_name(node->in[0]), dtype_name(node->in[0]->dtype));
    return require_same_dtype(graph, node);
}

void require_vector(struct graph *graph, const struct value *owner, const struct value *vector,
                    const struct dim *length, const char *rule)
{
    if (vector)
        graph_require(graph,
                      vector->shape.rank == 1 ? dim_equal(graph->dims, vector->shape.at[0], length)
                                              : &dim_zero,
                      owner, vector, rule);
}

/* If `clipped` is min(symbol, c), it broadcasts with the symbol only where they are equal. */
static bool learn_limit(struct graph *graph, const struct dim *symbol, const struct dim *clipped)
{
    if (symbol->kind != DIM_SYMBOL || clipped->kind != DIM_MIN || clipped->a != symbol ||
        !dim_is_constant(clipped->b) || clipped->b->low <= 1 || symbol->has_elements ||
        symbol->segment > 0)
        return false;

    graph_limit(graph, symbol->name, clipped->b->low);
    return true;
}

static const struct dim *broadcast_dim(struct graph *graph, const struct dim *x,
                                       const struct dim *y, const struct value *a,
                                       const struct value *b)
{
    struct dim_table *dims = graph->dims;
    if (x == y || x == &dim_one || y == &dim_one)
        return dim_broadcast(dims, x, y);

    const struct dim *has_one =
        dim_max(dims, dim_equal(dims, x, &dim_one), dim_equal(dims, y, &dim_one));
    graph_require(graph, dim_max(dims, dim_equal(dims, x, y), has_one), a, b,
                  "they do not broadcast: each pair of dimensions must be equal, or hold a 1");

    if (learn_limit(graph, x, y))
        return x;
    if (learn_limit(graph, y, x) || dim_is_constant(y))
        return y;
    return dim_broadcast(dims, x, y);
}

struct dims broadcast_dims(struct graph *graph, const struct dims *x, const struct dims *y,
                           const struct value *a, const struct value *b)
{
    struct dims result = {.rank = MAX(x->rank, y->rank)};
    for (int axis = -result.rank; axis < 0; axis++)
        result.at[result.rank + axis] =
            broadcast_dim(graph, dims_from_end(x, axis), dims_from_end(y, axis), a, b);
    return result;
}

int follow_from_end(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims;
    return axis + node->out[0]->shape.rank - node->in[input]->shape.rank;
}
