#include "graph/ops/select.h"

#include "graph/ir/build.h"
#include "graph/ir/late.h"

static const struct dim *input_elements(struct dim_table *dims, const struct node *node)
{
    return dims_elements(dims, &node->in[0]->shape);
}

static void integers_infer(struct graph *graph, struct node *node)
{
    node_set_output(graph, node, 0, DT_I64, &node->shape);
}

static const struct op op_count_true = {
    .name = "count_true",
    .infer = integers_infer,
    .follow = follow_none,
    .flops = input_elements,
    .needs_dense_inputs = true,
};

static const struct op op_find_true = {
    .name = "find_true",
    .infer = integers_infer,
    .follow = follow_none,
    .flops = input_elements,
    .needs_dense_inputs = true,
};

struct value *build_nonzero(struct graph *graph, struct value *x)
{
    x = build_cast(graph, x, DT_BOOL);
    struct value *count = graph_add(graph, &(struct node){.op = &op_count_true, NODE_INPUTS(x)});

    const struct dim *found = build_late_size(graph, count, dims_elements(graph->dims, &x->shape));
    struct dims shape = {2, {dim_constant(graph->dims, x->shape.rank), found}};
    return graph_add(graph, &(struct node){.op = &op_find_true, NODE_INPUTS(x), .shape = shape});
}

/* Each element may be compared once for each halving of the rows. */
static const struct dim *sort_flops(struct dim_table *dims, const struct node *node)
{
    return dim_mul(dims, input_elements(dims, node), dim_constant(dims, 20));
}

static const struct op op_sort_rows = {
    .name = "sort_rows",
    .infer = integers_infer,
    .follow = follow_none,
    .flops = sort_flops,
    .precision.narrowing = NARROW_AS_WRITTEN,
    .needs_dense_inputs = true,
};

struct value *build_sort_rows(struct graph *graph, struct value *x)
{
    return graph_add(
        graph, &(struct node){.op = &op_sort_rows, NODE_INPUTS(x), .shape = {1, {x->shape.at[0]}}});
}

static void suppress_infer(struct graph *graph, struct node *node)
{
    struct dim_table *dims = graph->dims;
    const struct value *boxes = node->in[0], *scores = node->in[1];
    const struct dim *const *box = boxes->shape.at, *const *score = scores->shape.at;

    const struct dim *fits = &dim_zero;
    if (boxes->shape.rank == 3 && scores->shape.rank == 3)
        fits = dim_min(
            dims, dim_equal(dims, box[2], dim_constant(dims, 4)),
            dim_min(dims, dim_equal(dims, box[0], score[0]), dim_equal(dims, box[1], score[2])));
    graph_require(graph, fits, boxes, scores,
                  "they must be [images,boxes,4] and [images,classes,boxes]");
    if (!graph_is_ok(graph))
        return;

    graph_require(graph, dim_less(dims, score[2], dim_constant(dims, INT32_MAX)), boxes, NULL,
                  "there are too many boxes");
    node_set_output(graph, node, 0, DT_I32, &scores->shape);
}

/* At worst, each box is compared with each that is kept. */
static const struct dim *suppress_flops(struct dim_table *dims, const struct node *node)
{
    const struct dims *scores = &node->in[1]->shape;
    const struct dim *kept = scores->at[2];
    if (node->in[2]->contents)
        kept = dim_min(dims, kept, dim_max(dims, node->in[2]->contents[0], &dim_one));
    return dim_mul(dims, dims_elements(dims, scores), kept);
}

static const struct op op_suppress_boxes = {
    .name = "suppress_boxes",
    .most_inputs = 5,
    .infer = suppress_infer,
    .follow = follow_none,
    .flops = suppress_flops,
    .precision.narrowing = NARROW_AS_WRITTEN,
    .may_fault = true,
    .needs_dense_inputs = true,
};

struct value *build_suppress_boxes(struct graph *graph, struct value *const inputs[5])
{
    return graph_add(graph, &(struct node){.op = &op_suppress_boxes, .in = inputs, .in_count = 5});
}
