/* ops_sample.c: ONNX's ops that read images at computed points, or within computed boxes. */
#include "graph/ops/sample.h"
#include "models/onnx/windows.h"

/* A grid names the last axis first, and spans an image from -1 to 1. */
static struct value *grid_as_pixels(struct graph *graph, struct value *grid, const struct value *x,
                                    bool aligns_corners)
{
    struct dim_table *dims = graph->dims;
    int axes = x->shape.rank - 2;
    struct value *points = widen(graph, join_axes(graph, grid, 1, axes + 1));
    points =
        build_slice(graph, points, 2, dim_constant(dims, axes - 1), dim_constant(dims, axes), -1);
    points = with_number(graph, FN_ADD, points, 1);

    struct value *sizes = graph_sizes(graph, DT_I64, &(struct shape){1, {axes}}, x->shape.at + 2);
    sizes = with_number(graph, FN_SUB, build_cast(graph, sizes, points->dtype), aligns_corners);
    points = build_binary(graph, FN_MUL, points, sizes);
    return scale_by(graph, aligns_corners ? points : with_number(graph, FN_SUB, points, 1), 0.5);
}

static void import_grid_sample(struct import *import)
{
    static const char *const modes[] = {"linear", "nearest", "cubic", "bilinear", "bicubic", NULL};
    static const enum interpolation interpolations[] = {INTERPOLATE_LINEAR, INTERPOLATE_NEAREST,
                                                        INTERPOLATE_CUBIC, INTERPOLATE_LINEAR,
                                                        INTERPOLATE_CUBIC};
    static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    struct value *x = import->in[0], *grid = import->in[1];

    bool aligns_corners = attribute_int(import, "align_corners", 0);
    struct sample_attrs attrs = {interpolations[attribute_choice(import, "mode", modes)],
                                 (enum outside)attribute_choice(import, "padding_mode", paddings)};
    if (attrs.outside == OUTSIDE_MIRROR_AT_CENTER && !aligns_corners)
        attrs.outside = OUTSIDE_MIRROR_AT_BORDER;

    int rank = x->shape.rank;
    const struct dim *fits =
        dim_equal(dims, dims_from_end(&grid->shape, -1), dim_constant(dims, rank - 2));
    graph_require(graph, rank > 2 && grid->shape.rank == rank ? fits : &dim_zero, x, grid,
                  "the grid needs the image's rank, and a coordinate for each spatial axis");
    if (!graph_is_ok(graph))
        return;

    struct dims shape = grid->shape;
    shape.at[rank - 1] = x->shape.at[1];
    struct value *y = build_sample(graph, channels_last(graph, x),
                                   grid_as_pixels(graph, grid, x, aligns_corners), attrs);
    import->out[0] = channels_first(graph, build_reshape(graph, y, &shape));
}

/* FP64 [size]: the pixels' centers, in a grid's units. */
static struct value *pixel_centers(struct graph *graph, const struct dim *size, bool aligns_corners)
{
    const struct dim *steps = dim_sub(graph->dims, size, dim_constant(graph->dims, aligns_corners));
    struct value *span = graph_size(graph, dim_max(graph->dims, steps, &dim_one));
    struct value *x = scale_by(graph, count_up(graph, DT_F64, size), 2);
    x = build_binary(graph, FN_DIV, with_number(graph, FN_ADD, x, !aligns_corners),
                     build_cast(graph, span, DT_F64));
    return with_number(graph, FN_SUB, x, 1);
}

static void import_affine_grid(struct import *import)
{
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    struct value *theta = import->in[0];
    bool aligns_corners = attribute_int(import, "align_corners", 0);
    struct dims size = import_dims(import, 1, "sizes");
    int axes = size.rank - 2;
    if ((axes != 2 && axes != 3) || theta->shape.rank != 3) {
        graph_fail(graph, ST_INVALID, "it takes a stack of matrices, and 4 or 5 sizes");
        return;
    }

    const struct dim *const *has = theta->shape.at;
    const struct dim *fits = dim_min(dims, dim_equal(dims, has[1], dim_constant(dims, axes)),
                                     dim_equal(dims, has[2], dim_constant(dims, axes + 1)));
    graph_require(
        graph, dim_min(dims, fits, dim_equal(dims, has[0], size.at[0])), theta, NULL,
        "each image needs a matrix with a row for each spatial axis, and one more column");

    /* The shift, and a column of the matrix times each coordinate: [N,spatial..,axes]. */
    theta = widen(graph, theta);
    for (int i = 0; i < axes; i++)
        theta = insert_axis(graph, theta, 1);
    struct value *y = take_at(graph, theta, axes + 2, axes);
    for (int i = 0; i < axes; i++) {
        graph_require(graph, dim_less_equal(dims, &dim_zero, size.at[2 + i]), import->in[1], NULL,
                      "no size may be negative");
        struct value *centers = pixel_centers(graph, size.at[2 + i], aligns_corners);
        centers = align_at(graph, build_cast(graph, centers, y->dtype), 1 + i, axes + 2);
        struct value *column = take_at(graph, theta, axes + 2, axes - 1 - i);
        y = build_binary(graph, FN_ADD, y, build_binary(graph, FN_MUL, centers, column));
    }
    import->out[0] = build_cast(graph, y, import->in[0]->dtype);
}

/* Boxes */

static struct value *columns_of(struct graph *graph, struct value *x, int first, int count)
{
    return build_slice(graph, x, 1, dim_constant(graph->dims, first),
                       dim_constant(graph->dims, count), 1);
}

static struct value *read_boxes(struct import *import, int width, const char *rule)
{
    struct value *boxes = import->in[1];
    const struct dim *fits = dim_equal(import->dims, dims_from_end(&boxes->shape, -1),
                                       dim_constant(import->dims, width));
    graph_require(import->graph, boxes->shape.rank == 2 ? fits : &dim_zero, boxes, NULL, rule);
    return scale_by(import->graph,
                    widen(import->graph, columns_of(import->graph, boxes, width - 4, 4)),
                    attribute_float(import, "spatial_scale", 1));
}

static void pool_boxes(struct import *import, struct value *boxes, struct value *images,
                       const int64_t *bins, struct roi_attrs attrs)
{
    struct graph *graph = import->graph;
    struct value *x = channels_last(graph, import->in[0]);
    struct dims shape = {.rank = 2};
    for (int i = 0; i < 2; i++)
        shape.at[i] = dim_constant(import->dims, window_bounded(import, "output size", bins[i], 1));

    images = forbid_negative(graph, images, dims_from_end(&x->shape, -4));
    import->out[0] = channels_first(graph, build_roi_pool(graph, x, boxes, images, &shape, attrs));
}

static void import_roi_align(struct import *import)
{
    static const char *const modes[] = {[ROI_AVERAGE] = "avg", [ROI_LARGEST_TERM] = "max", NULL};
    static const char *const mappings[] = {"half_pixel", "output_half_pixel", NULL};
    struct graph *graph = import->graph;
    struct value *boxes = read_boxes(import, 4, "each row must hold a box's 4 numbers");

    /* The older mapping, and the only one before opset 16, makes a box at least a pixel wide. */
    if (import->opset < 16 ||
        attribute_choice(import, "coordinate_transformation_mode", mappings)) {
        struct value *ends[] = {columns_of(graph, boxes, 0, 2), columns_of(graph, boxes, 2, 2)};
        ends[1] = build_binary(graph, FN_MAX, ends[1], with_number(graph, FN_ADD, ends[0], 1));
        boxes = build_concat(graph, ends, 2, 1);
    } else {
        boxes = with_number(graph, FN_SUB, boxes, 0.5);
    }

    int64_t bins[] = {attribute_int(import, "output_height", 1),
                      attribute_int(import, "output_width", 1)};
    struct roi_attrs attrs = {
        (enum roi_kind)attribute_choice(import, "mode", modes),
        window_bounded(import, "sampling_ratio", attribute_int(import, "sampling_ratio", 0), 0)};
    if (attrs.samples > ROI_MAX_SAMPLES)
        graph_fail(graph, ST_UNSUPPORTED, "a 'sampling_ratio' over %d is not supported",
                   ROI_MAX_SAMPLES);
    pool_boxes(import, boxes, import->in[2], bins, attrs);
}

static void import_max_roi_pool(struct import *import)
{
    struct graph *graph = import->graph;
    const Onnx__Attribute *bins =
        attribute_find(import, "pooled_shape", ONNX__ATTRIBUTE__TYPE__INTS);
    if (!bins || bins->n_ints != 2) {
        graph_fail(graph, ST_INVALID, "it needs the attribute 'pooled_shape', with 2 numbers");
        return;
    }

    /* Halves go away from zero. */
    struct value *boxes =
        read_boxes(import, 5, "each row must hold an index and a box's 4 numbers");
    struct value *distances = with_number(graph, FN_ADD, build_unary(graph, FN_ABS, boxes), 0.5);
    boxes = build_binary(graph, FN_MUL, build_unary(graph, FN_FLOOR, distances),
                         build_unary(graph, FN_SIGN, boxes));
    pool_boxes(import, boxes, build_cast(graph, take_at(graph, import->in[1], 1, 0), DT_I64),
               bins->ints, (struct roi_attrs){.kind = ROI_MAX});
}

const struct onnx_op onnx_sample_ops[] = {
    {"AffineGrid", 2, 2, import_affine_grid, 0},
    {"GridSample", 2, 2, import_grid_sample, 0},
    {"MaxRoiPool", 2, 2, import_max_roi_pool, 0},
    {"RoiAlign", 3, 3, import_roi_align, 0},
    {0},
};
