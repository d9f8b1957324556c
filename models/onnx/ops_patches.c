/* ops_patches.c: ONNX's ops that need the position of each tap of each window. */
#include "graph/ops/sample.h"
#include "models/onnx/windows.h"

/* The windows over an image. Each list has an entry for each spatial axis. */
struct image_windows {
    struct window window; /* but for its taps */
    struct dims image, windows, taps;
};

static struct dims spatial_axes(const struct value *x)
{
    struct dims sizes = {.rank = x->shape.rank > 2 ? x->shape.rank - 2 : 0};
    for (int i = 0; i < sizes.rank; i++)
        sizes.at[i] = x->shape.at[2 + i];
    return sizes;
}

static struct image_windows patches_of(struct graph *graph, const struct window *window,
                                       const struct value *x)
{
    struct image_windows patches = {*window, .image = spatial_axes(x)};
    patches.windows = patches.taps = patches.image;
    for (int i = 0; i < patches.taps.rank && graph_is_ok(graph); i++)
        patches.taps.at[i] = dim_constant(graph->dims, window->axes[i].taps);
    return patches;
}

/* How many positions a window spans. */
static const struct dim *reach_of(struct dim_table *dims, const struct image_windows *patches,
                                  int axis)
{
    const struct dim *steps = dim_sub(dims, patches->taps.at[axis], &dim_one);
    const struct dim *dilation = dim_constant(dims, patches->window.axes[axis].dilation);
    return dim_add(dims, dim_mul(dims, steps, dilation), &dim_one);
}

/* For a window whose padding is explicit. */
static void count_windows(struct graph *graph, struct image_windows *patches, const struct value *x)
{
    struct dim_table *dims = graph->dims;
    patches->windows.rank = patches->image.rank;
    for (int i = 0; i < patches->image.rank && graph_is_ok(graph); i++) {
        const struct window_axis *along = &patches->window.axes[i];
        const struct dim *padded =
            dim_add(dims, patches->image.at[i], dim_constant(dims, along->before + along->after));
        const struct dim *spare = dim_sub(dims, padded, reach_of(dims, patches, i));
        graph_require(graph, dim_less_equal(dims, &dim_zero, spare), x, NULL,
                      "with its padding, the image must be at least as large as the window");
        patches->windows.at[i] = dim_add(
            dims, dim_div(dims, dim_max(dims, spare, &dim_zero), dim_constant(dims, along->stride)),
            &dim_one);
    }
}

static const struct dim *padding_before(struct dim_table *dims, const struct image_windows *patches,
                                        int axis)
{
    const struct window_axis *along = &patches->window.axes[axis];
    if (patches->window.padding == PADDING_EXPLICIT)
        return dim_constant(dims, along->before);

    const struct dim *last_start = dim_mul(dims, dim_sub(dims, patches->windows.at[axis], &dim_one),
                                           dim_constant(dims, along->stride));
    const struct dim *total = dim_sub(
        dims, dim_add(dims, last_start, reach_of(dims, patches, axis)), patches->image.at[axis]);
    const struct dim *odd = dim_constant(dims, patches->window.padding == PADDING_SAME_LOWER);
    return dim_div(dims, dim_add(dims, dim_max(dims, total, &dim_zero), odd),
                   dim_constant(dims, 2));
}

/* For each cell of a grid, in row-major order: its position along one axis, times `step`. */
static struct value *grid_positions(struct graph *graph, const struct dims *grid, int axis,
                                    int32_t step)
{
    struct value *x = scale_by(graph, count_up(graph, DT_I64, grid->at[axis]), step);
    x = build_expand(graph, align_at(graph, x, axis, grid->rank), grid);
    return join_axes(graph, x, 0, grid->rank);
}

/* INT64 [windows,taps]: where each tap lies along one axis of the image. */
static struct value *tap_positions(struct graph *graph, const struct image_windows *patches,
                                   int axis)
{
    const struct window_axis *along = &patches->window.axes[axis];
    struct value *starts =
        build_binary(graph, FN_SUB, grid_positions(graph, &patches->windows, axis, along->stride),
                     graph_size(graph, padding_before(graph->dims, patches, axis)));
    return build_binary(graph, FN_ADD, insert_axis(graph, starts, 1),
                        grid_positions(graph, &patches->taps, axis, along->dilation));
}

/* INT64 [windows,taps]: each tap's pixel in the flattened image, or `outside` for padding. */
static struct value *tap_pixels(struct graph *graph, const struct image_windows *patches,
                                bool is_column_major, const struct dim *outside)
{
    struct value *pixels = graph_scalar(graph, DT_I64, 0);
    struct value *is_inside = graph_scalar(graph, DT_BOOL, 1);
    for (int i = 0; i < patches->image.rank && graph_is_ok(graph); i++) {
        int axis = is_column_major ? patches->image.rank - 1 - i : i;
        struct value *at = tap_positions(graph, patches, axis);
        struct value *size = graph_size(graph, patches->image.at[axis]);
        pixels = build_binary(graph, FN_ADD, build_binary(graph, FN_MUL, pixels, size), at);

        struct value *is_within = build_binary(
            graph, FN_AND, build_unary(graph, FN_NOT, with_number(graph, FN_LESS, at, 0)),
            build_binary(graph, FN_LESS, at, size));
        is_inside = build_binary(graph, FN_AND, is_inside, is_within);
    }
    return build_where(graph, is_inside, pixels, graph_size(graph, outside));
}

/* x [N,C,pixels] with spatial axes of these sizes. */
static struct value *as_image(struct graph *graph, struct value *x, const struct dims *sizes)
{
    struct dims shape = x->shape;
    shape.rank = 2;
    for (int i = 0; i < sizes->rank && graph_is_ok(graph); i++)
        shape.at[shape.rank++] = sizes->at[i];
    return graph_is_ok(graph) ? build_reshape(graph, x, &shape) : x;
}

static struct value *zeros(struct graph *graph, enum dtype dtype, const struct dims *shape)
{
    return build_expand(graph, graph_scalar(graph, dtype, 0), shape);
}

struct value *find_maxima(struct import *import, const struct window *window, struct value *x,
                          struct value *y)
{
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    if (!graph_is_ok(graph))
        return &graph->dummy;

    struct image_windows patches = patches_of(graph, window, x);
    patches.windows = spatial_axes(y);
    const struct dim *none = dim_constant(dims, -1);
    struct value *pixels = tap_pixels(graph, &patches, false, none);

    /* [N,C,windows,taps]. The first tap that holds the maximum wins, and a NaN is one. */
    x = join_axes(graph, x, 2, x->shape.rank);
    struct value *taps = build_gather(graph, &op_gather, x, pixels, 2);
    struct value *maxima = insert_axis(graph, join_axes(graph, y, 2, y->shape.rank), 3);
    struct value *wins =
        build_binary(graph, FN_OR, build_binary(graph, FN_EQUAL, taps, maxima),
                     build_unary(graph, FN_NOT, build_binary(graph, FN_EQUAL, taps, taps)));
    wins = build_binary(graph, FN_AND, wins,
                        build_binary(graph, FN_LESS, graph_size(graph, none), pixels));
    struct value *best = build_top_k(graph, build_cast(graph, wins, DT_U8), &dim_one,
                                     (struct top_k_attrs){.axis = 3, .picks_largest = true});

    pixels = tap_pixels(graph, &patches, attribute_int(import, "storage_order", 0), none);
    best = build_gather(graph, &op_gather_elements, build_expand(graph, pixels, &taps->shape), best,
                        3);
    struct value *planes = build_range(graph, graph_size(graph, &dim_zero),
                                       graph_size(graph, dims_from_end(&x->shape, -1)),
                                       dims_product(dims, &y->shape, 0, 2));
    planes = build_reshape(graph, planes, &(struct dims){2, {y->shape.at[0], y->shape.at[1]}});
    return build_reshape(graph, build_binary(graph, FN_ADD, best, align_at(graph, planes, 0, 4)),
                         &y->shape);
}

void import_max_unpool(struct import *import)
{
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    struct value *x = import->in[0], *indices = import->in[1];
    struct window window = import_window(import, x, NULL);

    struct dims shape = import->in[2] ? import_dims(import, 2, "sizes") : x->shape;
    for (int i = 2; i < shape.rank && !import->in[2] && graph_is_ok(graph); i++) {
        const struct window_axis *along = &window.axes[i - 2];
        const struct dim *last_start =
            dim_mul(dims, dim_sub(dims, shape.at[i], &dim_one), dim_constant(dims, along->stride));
        shape.at[i] = dim_add(dims, last_start,
                              dim_constant(dims, along->taps - along->before - along->after));
    }

    struct value *y = join_axes(graph, zeros(graph, x->dtype, &shape), 0, shape.rank);
    indices = forbid_negative(graph, join_axes(graph, indices, 0, indices->shape.rank),
                              dims_elements(dims, &shape));
    y = build_scatter(graph, &op_scatter_elements, y, indices,
                      join_axes(graph, x, 0, x->shape.rank), (struct scatter_attrs){0, FN_COPY});
    import->out[0] = build_reshape(graph, y, &shape);
}

/* The taps on padding are added to one more pixel, which is then cut off. */
void import_col2im(struct import *import)
{
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    struct value *x = import->in[0];
    struct image_windows patches = {.image = import_dims(import, 1, "image's sizes"),
                                    .taps = import_dims(import, 2, "block's sizes")};
    int axes = patches.image.rank;
    if (x->shape.rank != 3 || axes == 0 || patches.taps.rank != axes)
        graph_fail(graph, ST_INVALID, "it takes rank 3, and as many sizes for a block as an image");
    if (axes > WINDOW_MAX_AXES)
        graph_fail(graph, ST_UNSUPPORTED, "only 1 to %d spatial axes are supported",
                   WINDOW_MAX_AXES);

    for (int i = 0; i < axes && graph_is_ok(graph); i++) {
        patches.window.axes[i] = import_window_axis(import, i, axes);
        const struct dim *least = dim_min(dims, patches.image.at[i], patches.taps.at[i]);
        graph_require(graph, dim_less(dims, &dim_zero, least), import->in[1], import->in[2],
                      "each size must be at least 1");
    }
    count_windows(graph, &patches, x);
    x = split_axis(graph, x, 1, NULL, dims_elements(dims, &patches.taps));
    if (!graph_is_ok(graph))
        return;

    graph_require(graph, dim_equal(dims, x->shape.at[3], dims_elements(dims, &patches.windows)),
                  import->in[0], NULL, "it must have a column for each block of the image");
    const struct dim *area = dims_elements(dims, &patches.image);
    struct value *pixels = build_swap_axes(graph, tap_pixels(graph, &patches, false, area), 0, 1);
    struct value *updates = widen(graph, join_axes(graph, x, 2, 4));

    struct dims shape = {3, {x->shape.at[0], x->shape.at[1], dim_add(dims, area, &dim_one)}};
    struct value *y =
        build_scatter(graph, &op_scatter_elements, zeros(graph, updates->dtype, &shape),
                      build_expand(graph, join_axes(graph, pixels, 0, 2), &updates->shape), updates,
                      (struct scatter_attrs){2, FN_ADD});
    y = build_cast(graph, build_slice(graph, y, 2, &dim_zero, area, 1), x->dtype);
    import->out[0] = as_image(graph, y, &patches.image);
}

/* [N,groups*taps*count,windows..] as [N*groups,windows*taps,count]. */
static struct value *for_each_tap(struct graph *graph, const struct image_windows *patches,
                                  struct value *x, const struct dim *groups, int count)
{
    struct dim_table *dims = graph->dims;
    const struct dim *taps = dims_elements(dims, &patches->taps);
    struct dims windows = spatial_axes(x);
    const struct dim *fits = dim_constant(dims, windows.rank == patches->windows.rank);
    for (int i = 0; i < windows.rank && fits != &dim_zero; i++)
        fits = dim_min(dims, fits, dim_equal(dims, windows.at[i], patches->windows.at[i]));
    graph_require(graph, fits, x, NULL, "it must have the result's height and width");
    if (!graph_is_ok(graph))
        return &graph->dummy;

    struct dims shape = {4,
                         {dim_mul(dims, x->shape.at[0], groups), taps, dim_constant(dims, count),
                          dims_elements(dims, &patches->windows)}};
    return join_axes(graph, move_axis(graph, build_reshape(graph, x, &shape), 3, 1), 1, 3);
}

/* Each window's taps are sampled into a row, and a filter is as wide as that. */
void import_deformed_conv(struct import *import)
{
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    struct value *x = import->in[0], *w = import->in[1], *mask = import->in[4];
    const struct dim *groups = dim_constant(
        dims, window_bounded(import, "offset_group", attribute_int(import, "offset_group", 1), 1));
    struct window window = import_window(import, x, w);
    if (window.padding != PADDING_EXPLICIT)
        graph_fail(graph, ST_INVALID, "it cannot have 'auto_pad'");

    struct image_windows patches = patches_of(graph, &window, x);
    int axes = patches.image.rank;
    count_windows(graph, &patches, x);
    struct value *positions[WINDOW_MAX_AXES];
    for (int i = 0; i < axes && graph_is_ok(graph); i++)
        positions[i] = flatten_at(graph, tap_positions(graph, &patches, i), 2);
    if (!graph_is_ok(graph))
        return;

    struct value *points = widen(graph, for_each_tap(graph, &patches, import->in[2], groups, axes));
    struct value *grid = build_concat(graph, positions, (size_t)axes, 1);
    points = build_binary(graph, FN_ADD, points, build_cast(graph, grid, points->dtype));
    struct value *images = join_axes(graph, split_axis(graph, x, 1, groups, NULL), 0, 2);
    struct value *rows = build_sample(graph, channels_last(graph, images), points,
                                      (struct sample_attrs){INTERPOLATE_LINEAR, OUTSIDE_ZERO});
    if (mask)
        rows = build_binary(graph, FN_MUL, rows, for_each_tap(graph, &patches, mask, groups, 1));

    /* The rows become [N,windows,taps,C], and the filters [1,taps,C/groups,M]. */
    const struct dim *taps = dims_elements(dims, &patches.taps);
    rows = build_swap_axes(graph, split_axis(graph, rows, 0, NULL, groups), 1, 2);
    rows = split_axis(graph, join_axes(graph, rows, 2, 4), 1, NULL, taps);
    w = insert_axis(graph, build_swap_axes(graph, join_axes(graph, w, 2, w->shape.rank), 0, 2), 0);
    struct conv_attrs attrs = {
        .window.axes = {{1, 1, 1, 0, 0},
                        {window_bounded(import, "kernel_shape", taps->low, 1), 1, 1, 0, 0}},
        .groups = window_bounded(import, "group", attribute_int(import, "group", 1), 1),
    };
    struct value *y = build_conv(graph, &op_conv, rows, w, import->in[3], NULL, &attrs);
    import->out[0] = as_image(graph, channels_first(graph, y), &patches.windows);
}
