/* sample.c: the ops that read channels-last images between their pixels. */
#include "graph/ops/sample.h"

static bool require_float_inputs(struct graph *graph, const struct node *node)
{
    return require_floats(graph, &(struct node){NODE_INPUTS(node->in[0])}) &&
           require_floats(graph, &(struct node){NODE_INPUTS(node->in[1])});
}

static void sample_infer(struct graph *graph, struct node *node)
{
    struct dim_table *dims = graph->dims;
    const struct value *x = node->in[0], *points = node->in[1];
    int axes = x->shape.rank - 2;
    if (axes < 1 || axes > WINDOW_MAX_AXES)
        graph_fail(graph, ST_UNSUPPORTED, "%s has rank %d, but only 3 to %d is supported",
                   value_name(x), x->shape.rank, WINDOW_MAX_AXES + 2);
    if (!require_float_inputs(graph, node) || !require_axis(graph, points, 2))
        return;

    const struct dim *const *sizes = points->shape.at;
    graph_require(graph,
                  dim_min(dims, dim_equal(dims, sizes[0], x->shape.at[0]),
                          dim_equal(dims, sizes[2], dim_constant(dims, axes))),
                  x, points, "each image needs its points, with a coordinate for each axis");
    graph_require(graph, dim_less(dims, &dim_zero, dims_product(dims, &x->shape, 1, 1 + axes)), x,
                  NULL, "an image must have a pixel");
    node_set_output(graph, node, 0, x->dtype,
                    &(struct dims){3, {sizes[0], sizes[1], x->shape.at[1 + axes]}});
}

static int sample_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)node;
    return axis <= input ? axis : AXIS_MIXED;
}

static const struct dim *sample_flops(struct dim_table *dims, const struct node *node)
{
    int bits = node->attrs.kernel.sample.interpolation == INTERPOLATE_CUBIC ? 2 : 1;
    int64_t taps = INT64_C(1) << bits * (node->in[0]->shape.rank - 2);
    return dim_mul(dims, dims_elements(dims, &node->out[0]->shape), dim_constant(dims, taps));
}

const struct op op_sample = {
    .name = "sample",
    .attrs_bytes = sizeof(struct sample_attrs),
    .infer = sample_infer,
    .follow = sample_follow,
    .flops = sample_flops,
};

struct value *build_sample(struct graph *graph, struct value *x, struct value *points,
                           struct sample_attrs attrs)
{
    return graph_add(
        graph,
        &(struct node){.op = &op_sample, NODE_INPUTS(x, points), .attrs.kernel.sample = attrs});
}

static void roi_pool_infer(struct graph *graph, struct node *node)
{
    struct dim_table *dims = graph->dims;
    const struct value *x = node->in[0], *boxes = node->in[1], *images = node->in[2];
    const struct dim *fits =
        dim_equal(dims, dims_from_end(&boxes->shape, -1), dim_constant(dims, 4));
    graph_require(graph, x->shape.rank == 4 && boxes->shape.rank == 2 ? fits : &dim_zero, x, boxes,
                  "it takes images of rank 4, and rows of 4 numbers");
    if (!dtype_is_integer(images->dtype))
        graph_fail(graph, ST_INVALID, "%s is %s, but indices must be integers", value_name(images),
                   dtype_name(images->dtype));
    if (!require_float_inputs(graph, node))
        return;

    require_vector(graph, boxes, images, boxes->shape.at[0], "each box needs its image's index");
    struct dims shape = {
        4, {boxes->shape.at[0], node->shape.at[0], node->shape.at[1], x->shape.at[3]}};
    node_set_output(graph, node, 0, x->dtype, &shape);
}

static int roi_pool_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)node;
    return input > 0 && axis == 0 ? 0 : AXIS_MIXED;
}

/* A sample has 4 taps. Where their count is up to the boxes, each may cover the whole image, with a
 * sample for each pixel or bin, and have as many beside it as a row of bins can hold. */
static const struct dim *roi_pool_flops(struct dim_table *dims, const struct node *node)
{
    const struct dims *x = &node->in[0]->shape, *y = &node->out[0]->shape;
    int64_t samples = node->attrs.kernel.roi.samples;
    if (samples > 0)
        return dim_mul(dims, dims_elements(dims, y), dim_constant(dims, 4 * samples * samples));

    const struct dim *taps = dim_mul(dims, y->at[3], dim_constant(dims, 4));
    const struct dim *inside = dim_mul(dims, dim_add(dims, x->at[2], y->at[2]), taps);
    const struct dim *beside = dim_mul(dims, y->at[2], dim_constant(dims, ROI_MAX_SAMPLES));
    const struct dim *rows = dim_mul(dims, y->at[0], dim_add(dims, x->at[1], y->at[1]));
    return dim_mul(dims, rows, dim_add(dims, inside, beside));
}

const struct op op_roi_pool = {
    .name = "roi_pool",
    .attrs_bytes = sizeof(struct roi_attrs),
    .infer = roi_pool_infer,
    .follow = roi_pool_follow,
    .flops = roi_pool_flops,
    .may_fault = true,
};

struct value *build_roi_pool(struct graph *graph, struct value *x, struct value *boxes,
                             struct value *images, const struct dims *bins, struct roi_attrs attrs)
{
    return graph_add(graph, &(struct node){.op = &op_roi_pool,
                                           NODE_INPUTS(x, boxes, images),
                                           .attrs.kernel.roi = attrs,
                                           .shape = *bins});
}
