/* paged.c: storing keys and values in a paged cache, and attending to them. Both run once for each
 * task, since each has its own pages. */
#include "graph/ops/paged.h"

#include "kernels/pages.h"

static const struct dim *page_tokens(struct dim_table *dims)
{
    return dim_constant(dims, PAGE_TOKENS);
}

static void require_dtype(struct graph *graph, const struct value *value, enum dtype dtype)
{
    if (value->dtype != dtype)
        graph_fail(graph, ST_INVALID, "%s is %s, but must be %s", value_name(value),
                   dtype_name(value->dtype), dtype_name(dtype));
}

static void require_shape(struct graph *graph, const struct value *owner, const struct value *value,
                          struct dims shape, const char *rule)
{
    graph_require(graph, dim_constant(graph->dims, dims_equal(&value->shape, &shape)), owner, value,
                  rule);
}

/* Checks what both ops have: a cache, heads [1,S,H,D] that fit its pages, and a number for each
 * token. Returns whether they passed. */
static bool require_operands(struct graph *graph, const struct node *node,
                             const struct value *cache, const struct value *heads)
{
    struct dim_table *dims = graph->dims;
    const struct dim *const *at = heads->shape.at;
    if (cache->dtype != DT_F16)
        require_dtype(graph, cache, DT_F32);
    require_dtype(graph, heads, DT_F32);
    require_dtype(graph, node->in[3], DT_I32);
    graph_require(graph, dim_constant(dims, cache->shape.rank == CACHE_RANK), cache, NULL,
                  "a cache must have rank 5");
    graph_require(graph, dim_constant(dims, heads->shape.rank == 4 && at[0] == &dim_one), heads,
                  NULL, "it must be [1,tokens,heads,head size]");
    if (!graph_is_ok(graph))
        return false;

    const struct dim *size = at[HEADS_SIZE];
    bool fits = dim_is_constant(size) && size->low >= 1 && size->low <= ATTENTION_MAX_HEAD_SIZE;
    graph_require(graph, dim_constant(dims, fits), heads, NULL,
                  "the head size must be fixed, and 1 to 256");

    struct dims expected = cache->shape;
    expected.at[CACHE_HALF] = dim_constant(dims, 2);
    expected.at[CACHE_ELEMENT] = dim_mul(dims, page_tokens(dims), size);
    require_shape(graph, heads, cache, expected, "a page must hold keys and values of that size");
    require_shape(graph, heads, node->in[3], (struct dims){2, {&dim_one, at[HEADS_TOKEN]}},
                  "each token must have one slot or position");

    const struct dim *layer = dim_constant(dims, node->attrs.kernel.paged.layer);
    graph_require(graph,
                  layer->low < 0 ? &dim_zero : dim_less(dims, layer, cache->shape.at[CACHE_LAYER]),
                  cache, NULL, "the cache must have the layer");
    return graph_is_ok(graph);
}

static int follow_none(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)node, (void)input, (void)axis;
    return AXIS_MIXED;
}

static void cache_write_infer(struct graph *graph, struct node *node)
{
    const struct value *cache = node->in[0], *k = node->in[1], *v = node->in[2];
    if (!cache->is_state && !value_producer(cache, &op_cache_write))
        graph_fail(graph, ST_INVALID, "%s is stored to, but is no state", value_name(cache));
    if (!require_operands(graph, node, cache, k))
        return;

    require_dtype(graph, v, DT_F32);
    require_shape(graph, k, v, k->shape, "keys and values must have one shape");
    graph_require(graph,
                  dim_equal(graph->dims, k->shape.at[HEADS_HEAD], cache->shape.at[CACHE_HEAD]), k,
                  cache, "they must have as many heads");
    node_set_output(graph, node, 0, cache->dtype, &cache->shape);
}

static const struct dim *cache_write_flops(struct dim_table *dims, const struct node *node)
{
    const struct dim *keys = dims_elements(dims, &node->in[1]->shape);
    return dim_add(dims, keys, keys);
}

const struct op op_cache_write = {
    .name = "cache_write",
    .attrs_bytes = sizeof(struct paged_attrs),
    .infer = cache_write_infer,
    .follow = follow_none,
    .flops = cache_write_flops,
    .in_place = true,
    .updates_state = true,
};

struct value *build_cache_write(struct graph *graph, struct value *cache, struct value *k,
                                struct value *v, struct value *slots, int64_t layer)
{
    return graph_add(graph, &(struct node){.op = &op_cache_write,
                                           NODE_INPUTS(cache, k, v, slots),
                                           .attrs.kernel.paged = {.layer = layer}});
}

static void require_bias(struct graph *graph, const struct value *q, const struct value *bias)
{
    const struct dims *shape = &bias->shape;
    bool fits =
        shape->rank == 2 && shape->at[0] == q->shape.at[HEADS_HEAD] && shape->at[1]->low > 0;
    require_dtype(graph, bias, DT_F32);
    graph_require(graph, dim_constant(graph->dims, fits), q, bias,
                  "the bias must be [heads,distances]");
}

static void paged_attention_infer(struct graph *graph, struct node *node)
{
    struct dim_table *dims = graph->dims;
    const struct value *q = node->in[0], *cache = node->in[1], *pages = node->in[2];
    if (!require_operands(graph, node, cache, q))
        return;

    require_dtype(graph, pages, DT_I32);
    graph_require(graph, dim_constant(dims, pages->shape.rank == 1), pages, NULL,
                  "a page table must have rank 1");
    if (node->attrs.kernel.paged.window < 0)
        graph_fail(graph, ST_INVALID, "the window must not be negative");
    if (node->in[4])
        require_bias(graph, q, node->in[4]);

    const struct dim *q_heads = q->shape.at[HEADS_HEAD], *k_heads = cache->shape.at[CACHE_HEAD];
    const struct dim *grouped = dim_mul(dims, dim_div(dims, q_heads, k_heads), k_heads);
    graph_require(graph, dim_equal(dims, grouped, q_heads), q, cache,
                  "the query heads must be a multiple of the key heads");
    node_set_output(graph, node, 0, DT_F32, &q->shape);
}

/* Pages are scored whole, and a window may start inside one. */
static const struct dim *count_keys(struct dim_table *dims, const struct node *node)
{
    int64_t window = node->attrs.kernel.paged.window;
    const struct dim *pages = node->in[2]->shape.at[0];
    if (window > 0)
        pages = dim_min(dims, pages, dim_constant(dims, window / PAGE_TOKENS + 2));
    return dim_mul(dims, pages, page_tokens(dims));
}

/* A product and a sum for each element of a key, and again for its value. */
static const struct dim *paged_attention_flops(struct dim_table *dims, const struct node *node)
{
    const struct dim *terms =
        dim_mul(dims, dims_elements(dims, &node->in[0]->shape), count_keys(dims, node));
    return dim_mul(dims, terms, dim_constant(dims, 4));
}

/* An exponential for each score. */
static const struct dim *paged_attention_element_ops(struct dim_table *dims,
                                                     const struct node *node)
{
    return dim_mul(dims, dims_product(dims, &node->in[0]->shape, 0, HEADS_SIZE),
                   count_keys(dims, node));
}

const struct op op_paged_attention = {
    .name = "paged_attention",
    .most_inputs = 5,
    .attrs_bytes = sizeof(struct paged_attrs),
    .infer = paged_attention_infer,
    .follow = follow_none,
    .flops = paged_attention_flops,
    .element_ops = paged_attention_element_ops,
};

struct value *build_paged_attention(struct graph *graph, struct value *q, struct value *cache,
                                    struct value *pages, struct value *positions,
                                    struct value *bias, struct paged_attrs attrs)
{
    return graph_add(graph, &(struct node){.op = &op_paged_attention,
                                           NODE_INPUTS(q, cache, pages, positions, bias),
                                           .attrs.kernel.paged = attrs});
}
