/* relative_attention.c: attention whose scores also depend on how far a key is from the query. */
#include "graph/ops/relative_attention.h"

enum {
    BATCH,
    HEADS,
    LENGTH,
    HEAD_SIZE,
};

static void require_heads(struct graph *graph, const struct value *q, const struct value *x)
{
    bool fits = x->shape.rank == 4 && dims_equal(&q->shape, &x->shape) && x->dtype == q->dtype &&
                dtype_is_float(x->dtype) && x->shape.at[HEAD_SIZE]->low >= 1 &&
                x->shape.at[HEAD_SIZE]->high <= ATTENTION_MAX_HEAD_SIZE;
    graph_require(graph, dim_constant(graph->dims, fits), q, x,
                  "they must be floats of one shape, with heads of 1 to 256");
}

static void require_table(struct graph *graph, const struct value *q, const struct value *table)
{
    bool fits = !table || (table->shape.rank == 3 && table->dtype == q->dtype &&
                           table->shape.at[0] == q->shape.at[HEADS] &&
                           table->shape.at[2] == q->shape.at[HEAD_SIZE]);
    graph_require(graph, dim_constant(graph->dims, fits), q, table,
                  "a table must have rows for each head, of that head's size");
}

static void relative_attention_infer(struct graph *graph, struct node *node)
{
    const struct value *q = node->in[0], *rows = node->in[3];
    for (int i = 0; i < 3; i++)
        require_heads(graph, q, node->in[i]);
    for (int i = 4; i < 6 && graph_is_ok(graph); i++)
        require_table(graph, q, node->in[i]);

    bool is_list = rows->kind == VALUE_CONSTANT && rows->dtype == DT_I32 && rows->shape.rank == 1;
    graph_require(graph, dim_constant(graph->dims, is_list && rows->shape.at[0]->low % 2 == 1),
                  rows, NULL, "it must be a constant list, with distance 0 in its middle");
    node_set_output(graph, node, 0, q->dtype, &q->shape);
}

static int relative_attention_follow(struct dim_table *dims, const struct node *node, int input,
                                     int axis)
{
    (void)dims, (void)node;
    return input < 3 && axis == BATCH ? BATCH : AXIS_MIXED;
}

static const struct dim *count_scores(struct dim_table *dims, const struct node *node)
{
    const struct dims *q = &node->in[0]->shape;
    return dim_mul(dims, dims_product(dims, q, BATCH, HEAD_SIZE), q->at[LENGTH]);
}

/* A score takes three dot products, and weighs a value. */
static const struct dim *relative_attention_flops(struct dim_table *dims, const struct node *node)
{
    const struct dim *size = node->in[0]->shape.at[HEAD_SIZE];
    return dim_mul(dims, count_scores(dims, node), dim_mul(dims, size, dim_constant(dims, 8)));
}

const struct op op_relative_attention = {
    .name = "relative_attention",
    .most_inputs = 6,
    .attrs_bytes = sizeof(double),
    .infer = relative_attention_infer,
    .follow = relative_attention_follow,
    .flops = relative_attention_flops,
    .element_ops = count_scores,
    .writes_in_any_order = true,
};

struct value *build_relative_attention(struct graph *graph, struct value *const qkv[3],
                                       struct distance_tables tables, double scale)
{
    struct node draft = {
        .op = &op_relative_attention,
        NODE_INPUTS(qkv[0], qkv[1], qkv[2], tables.rows, tables.keys, tables.queries),
        .attrs.kernel.attention.scale = scale,
    };
    return graph_add(graph, &draft);
}
