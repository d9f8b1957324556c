#include "graph/ir/build.h"
#include "graph/ir/cost.h"

enum {
    BATCH,
    HEADS,
    LENGTH,
    HEAD_SIZE,
};

static void require_equal(struct graph *graph, const struct value *a, const struct value *b,
                          int axis, const char *rule)
{
    graph_require(graph, dim_equal(graph->dims, a->shape.at[axis], b->shape.at[axis]), a, b, rule);
}

static void require_head_size(struct graph *graph, const struct value *value)
{
    struct dim_table *dims = graph->dims;
    const struct dim *size = value->shape.at[HEAD_SIZE];
    const struct dim *fits =
        dim_less_equal(dims, size, dim_constant(dims, ATTENTION_MAX_HEAD_SIZE));
    graph_require(graph, dim_min(dims, dim_less(dims, &dim_zero, size), fits), value, NULL,
                  "the head size must be 1 to 256");
}

static void require_head_groups(struct graph *graph, const struct value *q, const struct value *k)
{
    struct dim_table *dims = graph->dims;
    const struct dim *q_heads = q->shape.at[HEADS];
    const struct dim *k_heads = k->shape.at[HEADS];
    const struct dim *grouped = dim_mul(dims, dim_div(dims, q_heads, k_heads), k_heads);
    graph_require(graph, dim_equal(dims, grouped, q_heads), q, k,
                  "the query heads must be a multiple of the key heads");
}

static void require_bias_fits(struct graph *graph, const struct value *bias,
                              const struct dims *scores)
{
    struct dim_table *dims = graph->dims;
    const struct value target = {.name = "the scores [B,Hq,Sq,Sk]", .shape = *scores};
    const char *rule = "the bias must broadcast to the scores";

    graph_require(graph, dim_constant(dims, bias->shape.rank <= 4), bias, &target, rule);
    for (int axis = -4; axis < 0; axis++) {
        const struct dim *size = dims_from_end(&bias->shape, axis);
        graph_require(graph,
                      dim_max(dims, dim_equal(dims, size, dims_from_end(scores, axis)),
                              dim_equal(dims, size, &dim_one)),
                      bias, &target, rule);
    }
}

static void attention_infer(struct graph *graph, struct node *node)
{
    const struct value *q = node->in[0];
    const struct value *k = node->in[1];
    const struct value *v = node->in[2];
    for (int i = 0; i < 3; i++)
        graph_require(graph, dim_constant(graph->dims, node->in[i]->shape.rank == 4), node->in[i],
                      NULL, "it must have rank 4");
    if (!require_floats(graph, node))
        return;

    require_equal(graph, q, k, BATCH, "their batch sizes must be equal");
    require_equal(graph, k, v, BATCH, "their batch sizes must be equal");
    require_equal(graph, q, k, HEAD_SIZE, "their head sizes must be equal");
    require_equal(graph, k, v, HEADS, "they must have as many heads");
    require_equal(graph, k, v, LENGTH, "their lengths must be equal");
    require_head_groups(graph, q, k);
    require_head_size(graph, q);
    require_head_size(graph, v);

    struct dims out = q->shape;
    struct dims lse = q->shape;
    struct dims scores = q->shape;
    out.at[HEAD_SIZE] = v->shape.at[HEAD_SIZE];
    lse.rank = 3;
    scores.at[3] = k->shape.at[LENGTH];
    if (node->in[3])
        require_bias_fits(graph, node->in[3], &scores);

    node_set_output(graph, node, 0, q->dtype, &out);
    if (node->optional_outputs & ATTENTION_LSE)
        node_set_output(graph, node, 1, DT_F32, &lse);
    if (node->optional_outputs & ATTENTION_DROPOUT_MASK)
        node_set_output(graph, node, 2, DT_BOOL, &scores);
}

static int attention_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    /* Dropout, which only a request can ask for, counts positions along the batch. */
    bool is_batch = follow_from_end(dims, node, input, axis) == BATCH;
    return is_batch && !node->takes_request_attrs ? BATCH : AXIS_MIXED;
}

int64_t attention_reach(const struct attention_attrs *attrs)
{
    /* Neighbouring queries are scored together, against all the keys that any of them sees. */
    const int64_t neighbours = 64;
    int64_t right = attrs->causal == CAUSAL_NONE ? attrs->window_right : 0;
    if (attrs->window_left < 0 || right < 0 || attrs->hidden_score != 0)
        return INT64_MAX;
    return attrs->window_left + right + neighbours;
}

/* Of so many queries in each head. A window that a request sets is not known yet. */
static const struct dim *count_scores(struct dim_table *dims, const struct node *node,
                                      const struct dim *queries)
{
    const struct dim *keys = node->in[2]->shape.at[LENGTH];
    if (!node->takes_request_attrs)
        keys =
            dim_min(dims, keys, dim_constant(dims, attention_reach(&node->attrs.kernel.attention)));
    const struct dim *heads = dims_product(dims, &node->in[0]->shape, BATCH, LENGTH);
    return dim_mul(dims, heads, dim_mul(dims, queries, keys));
}

static const struct dim *head_widths(struct dim_table *dims, const struct node *node)
{
    return dim_add(dims, node->in[0]->shape.at[HEAD_SIZE], node->in[2]->shape.at[HEAD_SIZE]);
}

static const struct dim *attention_flops(struct dim_table *dims, const struct node *node)
{
    const struct dim *width = head_widths(dims, node);
    return dim_mul(dims, count_scores(dims, node, node->in[0]->shape.at[LENGTH]),
                   dim_add(dims, width, width));
}

/* An exponential for each score, in whole vectors of queries, and each head reads k and v. */
static const struct dim *attention_element_ops(struct dim_table *dims, const struct node *node)
{
    const int64_t lanes = 16;
    const struct dim *queries =
        dim_add(dims, node->in[0]->shape.at[LENGTH], dim_constant(dims, lanes));
    return count_scores(dims, node, dim_add(dims, queries, head_widths(dims, node)));
}

/* A mask's -FLT_MAX would round to -inf, and turn a row that is all padding into zeros or NaN. */
static void clamp_bias(struct graph *graph, struct node *draft, int input, double largest)
{
    struct value *bias = draft->in[input];
    if (input != 3)
        return;

    draft_set_input(graph, draft, input,
                    build_binary(graph, FN_MAX, bias, graph_scalar(graph, bias->dtype, -largest)));
    if (draft->attrs.kernel.attention.hiding_bias != 0)
        draft->attrs.kernel.attention.hiding_bias = -largest;
}

const struct op op_attention = {
    .name = "attention",
    .most_inputs = 4,
    .most_outputs = 3,
    .attrs_bytes = offsetof(struct attention_attrs, empty_rows_are_nan) + sizeof(bool),
    .infer = attention_infer,
    .follow = attention_follow,
    .flops = attention_flops,
    .element_ops = attention_element_ops,
    .writes_in_any_order = true,
    .precision = {NARROW_ALWAYS, .clamp_input = clamp_bias},
};

struct value *build_attention(struct graph *graph, struct value *q, struct value *k,
                              struct value *v, struct value *bias, struct attention_attrs attrs)
{
    /* The kernel broadcasts the bias itself, so a key mask is never spread over the queries. */
    const struct node *expand = bias ? value_producer(bias, &op_expand) : NULL;
    return graph_add(graph, &(struct node){.op = &op_attention,
                                           NODE_INPUTS(q, k, v, expand ? expand->in[0] : bias),
                                           .attrs.kernel.attention = attrs});
}
