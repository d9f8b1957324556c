/* frames.c: frames(x, step), whose step is an input so that passes see what it depends on. */
#include "graph/ops/frames.h"

#include "graph/ir/source.h"

static void frames_infer(struct graph *graph, struct node *node)
{
    node_set_output(graph, node, 0, node->in[0]->dtype, &node->shape);
}

static int frames_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)input;
    int framed = node->attrs.kernel.axis;
    return axis == framed ? AXIS_MIXED : axis + (axis > framed);
}

static bool frames_view(struct dim_table *dims, const struct node *node, const struct view *input,
                        struct view *out)
{
    int axis = node->attrs.kernel.axis;
    *out = (struct view){.shape = node->shape, .offset = input->offset};
    for (int i = 0; i < node->shape.rank; i++)
        out->strides[i] = input->strides[i - (i > axis)];
    out->strides[axis] = dim_mul(dims, out->strides[axis], node->in[1]->contents[0]);
    return true;
}

const struct op op_frames = {
    .name = "frames",
    .attrs_bytes = sizeof(int),
    .infer = frames_infer,
    .follow = frames_follow,
    .view = frames_view,
};

struct value *build_frames(struct graph *graph, struct value *x, int axis, const struct dim *length,
                           const struct dim *step)
{
    struct dim_table *dims = graph->dims;
    if (x->shape.rank == MAX_RANK)
        graph_fail(graph, ST_UNSUPPORTED, "the result's rank is over the limit of %d", MAX_RANK);
    if (!require_axis(graph, x, axis))
        return &graph->dummy;

    const struct dim *size = x->shape.at[axis];
    graph_require(graph, dim_less(dims, &dim_zero, dim_min(dims, length, step)), x, NULL,
                  "a frame's length and step must be at least 1");
    graph_require(graph, dim_less_equal(dims, length, size), x, NULL,
                  "it must be at least as long as a frame");

    /* A longer step gives one frame too, and a stride that could overflow. */
    step = dim_min(dims, step, step->high > INT32_MAX ? size : step);
    struct node draft = {.op = &op_frames,
                         NODE_INPUTS(x, graph_size(graph, step)),
                         .attrs.kernel.axis = axis,
                         .shape.rank = x->shape.rank + 1};
    for (int i = 0; i < draft.shape.rank; i++)
        draft.shape.at[i] = x->shape.at[i - (i > axis)];

    const struct dim *later = dim_div(dims, dim_sub(dims, size, length), step);
    draft.shape.at[axis] = dim_add(dims, dim_max(dims, later, &dim_zero), &dim_one);
    draft.shape.at[axis + 1] = length;
    return graph_add(graph, &draft);
}
