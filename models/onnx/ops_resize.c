/* ops_resize.c: ONNX's Resize, one axis at a time.
 *
 * Each output position has a coordinate in the input, and is a weighted sum of the taps around it.
 * Coordinates and weights are values of the graph, so they fold where the sizes are fixed. They are
 * FP64, except that the nearest pixel is found in FP32, step by step as ONNX Runtime finds it:
 * where a coordinate falls on a boundary, its rounding decides the pixel. */
#include <math.h>

#include "models/onnx/import.h"
#include "models/onnx/sizes.h"

#define MAX_SCALE 65536
#define MAX_SIMPLE_DENOMINATOR 1000

/* Times this, every float from 1 / MAX_SCALE up is a whole number. */
#define COMPUTED_DENOMINATOR (INT64_C(1) << 39)

/* ONNX Runtime takes a coordinate that is this near to a half for one. */
#define TIE_MARGIN 1e-6

enum variant {
    RESIZE,
    UPSAMPLE
};
enum mode {
    NEAREST,
    LINEAR,
    CUBIC
};
enum mapping {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL_FOR_NN,
    TF_CROP_AND_RESIZE
};
enum rounding {
    ROUND_PREFER_FLOOR,
    ROUND_PREFER_CEIL,
    FLOOR,
    CEIL,
    BY_SCALE, /* before opset 11: up where the axis shrinks, and else down */
};
enum policy {
    STRETCH,
    NOT_LARGER,
    NOT_SMALLER
};

struct resize {
    struct graph *graph;
    enum mode mode;
    enum mapping mapping;
    enum rounding rounding;
    double cubic_a;
    double beyond; /* what a crop finds outside the input */
    bool antialiases, excludes_outside;
};

/* The scale is a fraction, so that a coordinate which should be whole is. */
struct scale {
    const struct dim *over, *under;
};

struct stretch {
    const struct dim *from, *to;
    struct scale scale;
    struct value *begin, *end; /* of a crop, from 0 to 1 */
};

static struct value *real(struct graph *graph, const struct dim *size)
{
    return build_cast(graph, graph_size(graph, size), DT_F64);
}

static struct value *times_fraction(struct graph *graph, struct value *x, const struct dim *over,
                                    const struct dim *under)
{
    x = build_binary(graph, FN_MUL, x, build_cast(graph, graph_size(graph, over), x->dtype));
    return build_binary(graph, FN_DIV, x, build_cast(graph, graph_size(graph, under), x->dtype));
}

/* x in the input's units. */
static struct value *unscaled(struct graph *graph, struct value *x, struct scale scale)
{
    if (x->dtype == DT_F64)
        return times_fraction(graph, x, scale.under, scale.over);
    struct value *factor =
        build_binary(graph, FN_DIV, real(graph, scale.over), real(graph, scale.under));
    return build_binary(graph, FN_DIV, x, build_cast(graph, factor, x->dtype));
}

/* A crop's ends are its first and last positions, and a single one lies midway. */
static struct value *cropped(struct graph *graph, const struct stretch *stretch)
{
    struct dim_table *dims = graph->dims;
    const struct dim *last = dim_sub(dims, stretch->to, &dim_one);
    struct value *x = scale_by(graph, real(graph, dim_equal(dims, last, &dim_zero)), 0.5);
    x = build_binary(graph, FN_ADD, count_up(graph, DT_F64, stretch->to), x);
    x = times_fraction(graph, x, &dim_one, dim_max(dims, last, &dim_one));
    x = build_binary(graph, FN_MUL, x, build_binary(graph, FN_SUB, stretch->end, stretch->begin));
    return build_binary(graph, FN_MUL, build_binary(graph, FN_ADD, x, stretch->begin),
                        real(graph, dim_sub(dims, stretch->from, &dim_one)));
}

/* [to]: where each output position lies in the input. */
static struct value *coordinates(const struct resize *resize, const struct stretch *stretch,
                                 enum dtype dtype)
{
    struct graph *graph = resize->graph;
    struct dim_table *dims = graph->dims;
    const struct dim *last = dim_sub(dims, stretch->to, &dim_one);
    struct scale scale = stretch->scale;
    struct value *x = count_up(graph, dtype, stretch->to);

    if (stretch->begin)
        return build_cast(graph, cropped(graph, stretch), dtype);
    if (resize->mapping == ALIGN_CORNERS)
        return times_fraction(graph, x, dim_sub(dims, stretch->from, &dim_one),
                              dim_max(dims, last, &dim_one));
    if (resize->mapping == ASYMMETRIC)
        return unscaled(graph, x, scale);

    x = unscaled(graph, with_number(graph, FN_ADD, x, 0.5), scale);
    if (resize->mapping == TF_HALF_PIXEL_FOR_NN)
        return x;

    x = with_number(graph, FN_SUB, x, 0.5);
    if (resize->mapping == PYTORCH_HALF_PIXEL)
        return times_fraction(graph, x, dim_less(dims, &dim_zero, last), &dim_one);
    if (resize->mapping == HALF_PIXEL)
        return x;

    struct value *covered = unscaled(graph, real(graph, stretch->to), scale);
    struct value *margin = build_binary(graph, FN_SUB, real(graph, stretch->from), covered);
    return build_binary(graph, FN_ADD, x, build_cast(graph, scale_by(graph, margin, 0.5), dtype));
}

/* [to], in FP64. */
static struct value *nearest(const struct resize *resize, const struct stretch *stretch)
{
    static const double shifts[] = {[ROUND_PREFER_FLOOR] = -0.5 - TIE_MARGIN,
                                    [ROUND_PREFER_CEIL] = 0.5 + TIE_MARGIN,
                                    [FLOOR] = 0,
                                    [CEIL] = 0};
    struct graph *graph = resize->graph;
    enum rounding rounding = resize->rounding;
    struct value *x = build_cast(graph, coordinates(resize, stretch, DT_F32), DT_F64);

    if (rounding == BY_SCALE) {
        const struct dim *shrinks =
            dim_less(graph->dims, stretch->scale.over, stretch->scale.under);
        if (!dim_is_constant(shrinks))
            return build_where(graph, build_cast(graph, graph_size(graph, shrinks), DT_BOOL),
                               round_up(graph, x), build_unary(graph, FN_FLOOR, x));
        rounding = shrinks == &dim_one ? CEIL : FLOOR;
    }
    x = with_number(graph, FN_ADD, x, shifts[rounding]);
    if (rounding == CEIL || rounding == ROUND_PREFER_FLOOR)
        return round_up(graph, x);
    return build_unary(graph, FN_FLOOR, x);
}

/* The weight of a tap at that distance. */
static struct value *filter(const struct resize *resize, struct value *distance)
{
    struct graph *graph = resize->graph;
    struct value *less_one = with_number(graph, FN_SUB, distance, 1);
    if (resize->mode == LINEAR)
        return build_unary(graph, FN_RELU, build_unary(graph, FN_NEG, less_one));

    /* (d - 1) ((a + 2) d^2 - d - 1) up to 1, and (d - 1) a (d - 2)^2 up to 2. */
    struct value *near =
        with_number(graph, FN_SUB, scale_by(graph, distance, resize->cubic_a + 2), 1);
    near = with_number(graph, FN_SUB, build_binary(graph, FN_MUL, near, distance), 1);
    struct value *far = with_number(graph, FN_MIN, with_number(graph, FN_SUB, distance, 2), 0);
    far = scale_by(graph, build_binary(graph, FN_MUL, far, far), resize->cubic_a);
    return build_binary(graph, FN_MUL, less_one,
                        build_where(graph, with_number(graph, FN_LESS, distance, 1), near, far));
}

static struct value *keep_inside(struct graph *graph, struct value *positions,
                                 const struct dim *size)
{
    struct value *last = real(graph, dim_sub(graph->dims, size, &dim_one));
    return build_binary(graph, FN_MIN, with_number(graph, FN_MAX, positions, 0), last);
}

static struct value *pick(struct graph *graph, struct value *x, int axis, struct value *positions)
{
    return build_gather(graph, &op_gather, x, build_cast(graph, positions, DT_I64), axis);
}

static struct value *interpolate(const struct resize *resize, struct value *x, int axis,
                                 const struct stretch *stretch)
{
    /* Against aliasing, the filter is as much wider as the result is smaller. */
    struct graph *graph = resize->graph;
    struct dim_table *dims = graph->dims;
    const struct dim *over = stretch->scale.over;
    const struct dim *under =
        resize->antialiases ? dim_max(dims, over, stretch->scale.under) : over;
    const struct dim *radius = dim_constant(dims, resize->mode == CUBIC ? 2 : 1);
    if (resize->antialiases)
        radius = dim_div(
            dims, dim_add(dims, dim_mul(dims, radius, under), dim_sub(dims, over, &dim_one)), over);

    /* [to,taps] */
    struct value *center = insert_axis(graph, coordinates(resize, stretch, DT_F64), 1);
    struct value *offsets =
        build_binary(graph, FN_SUB, count_up(graph, DT_F64, dim_add(dims, radius, radius)),
                     real(graph, dim_sub(dims, radius, &dim_one)));
    struct value *taps = build_binary(graph, FN_ADD, build_unary(graph, FN_FLOOR, center), offsets);
    struct value *inside = keep_inside(graph, taps, stretch->from);

    struct value *distance = build_unary(graph, FN_ABS, build_binary(graph, FN_SUB, taps, center));
    struct value *weights = filter(
        resize, resize->antialiases ? times_fraction(graph, distance, over, under) : distance);
    if (resize->excludes_outside)
        weights = build_where(graph, build_binary(graph, FN_EQUAL, taps, inside), weights,
                              graph_scalar(graph, DT_F64, 0));
    if (resize->excludes_outside || resize->antialiases)
        weights =
            build_binary(graph, FN_DIV, weights, reduce_axes(graph, weights, REDUCE_SUM, 1U << 1));

    x = pick(graph, x, axis, inside);
    weights = align_at(graph, build_cast(graph, weights, x->dtype), axis, x->shape.rank);
    x = reduce_axes(graph, build_binary(graph, FN_MUL, x, weights), REDUCE_SUM, 1U << (axis + 1));
    return drop_axes(graph, x, 1U << (axis + 1));
}

static bool changes(const struct stretch *stretch)
{
    return stretch->scale.over != stretch->scale.under || stretch->begin;
}

static struct value *resize_axis(const struct resize *resize, struct value *x, int axis,
                                 const struct stretch *stretch)
{
    struct graph *graph = resize->graph;
    graph_require(graph, dim_less_equal(graph->dims, &dim_zero, stretch->to), x, NULL,
                  "no new size may be negative");
    x = resize->mode != NEAREST
            ? interpolate(resize, x, axis, stretch)
            : pick(graph, x, axis, keep_inside(graph, nearest(resize, stretch), stretch->from));
    if (!stretch->begin)
        return x;

    struct value *at = align_at(graph, cropped(graph, stretch), axis, x->shape.rank);
    struct value *is_inside =
        build_binary(graph, FN_EQUAL, at, keep_inside(graph, at, stretch->from));
    return build_where(graph, is_inside, x, graph_scalar(graph, x->dtype, resize->beyond));
}

/* `stretches` has an entry for each axis, zeroed where that stays. */
static struct value *resize_all(const struct resize *resize, struct value *x,
                                const struct stretch *stretches)
{
    struct graph *graph = resize->graph;
    enum dtype dtype = x->dtype;
    int rank = x->shape.rank;
    if (resize->mode != NEAREST && require_floats(graph, &(struct node){NODE_INPUTS(x)}))
        x = widen(graph, x);

    /* With the channels last, as convolutions have them, a gather moves whole pixels. */
    bool moves_channels = rank > 2 && !changes(&stretches[1]);
    x = moves_channels ? move_axis(graph, x, 1, rank - 1) : x;
    for (int axis = rank - 1; axis >= 0; axis--)
        if (changes(&stretches[axis]))
            x = resize_axis(resize, x, axis - (moves_channels && axis > 1), &stretches[axis]);
    return build_cast(graph, moves_channels ? move_axis(graph, x, rank - 1, 1) : x, dtype);
}

/* Sizes */

/* The fraction that was rounded to this float: 0.7 is meant to make 7 of 10, not 6. */
static struct scale as_fraction(struct dim_table *dims, float scale)
{
    int64_t under = 1;
    while (under <= MAX_SIMPLE_DENOMINATOR &&
           (float)(round(scale * (double)under) / (double)under) != scale)
        under++;
    if (under > MAX_SIMPLE_DENOMINATOR)
        under = INT64_C(1) << (23 - ilogbf(scale));
    return (struct scale){dim_constant(dims, llround(scale * (double)under)),
                          dim_constant(dims, under)};
}

/* ONNX Runtime and PyTorch copy an input whose sizes all stay, as 5 does under a scale of 1.1. */
static void drop_idle_scales(struct dim_table *dims, struct stretch *stretches)
{
    const struct dim *is_idle = &dim_one;
    for (int i = 0; i < MAX_RANK; i++) {
        if (!changes(&stretches[i]))
            continue;
        const struct scale *scale = &stretches[i].scale;
        if (dim_is_constant(scale->over) && scale->over->low / scale->under->low != 1)
            return;
        is_idle = dim_min(dims, is_idle, dim_equal(dims, stretches[i].to, stretches[i].from));
    }

    for (int i = 0; i < MAX_RANK; i++) {
        struct scale *scale = &stretches[i].scale;
        scale->under = dim_select(dims, is_idle, scale->over, scale->under);
    }
}

/* One of the scales. Exporters join the constant ones of the batch and the channels to the rest. */
static struct value *scale_at(struct graph *graph, struct value *scales, int64_t index)
{
    const struct node *join = value_producer(scales, &op_concat);
    int64_t rest = index;
    for (int i = 0; join && i < join->in_count && value_elements(join->in[i]) >= 0; i++) {
        if (rest < value_elements(join->in[i]))
            return take_at(graph, join->in[i], 0, rest);
        rest -= value_elements(join->in[i]);
    }
    return take_at(graph, scales, 0, index);
}

static struct stretch fixed_stretch(struct import *import, const struct dim *from, double number)
{
    struct dim_table *dims = import->dims;
    if (!(number >= 1.0 / MAX_SCALE && number <= MAX_SCALE) ||
        (import->variant == UPSAMPLE && number < 1)) {
        graph_fail(import->graph, ST_UNSUPPORTED, "a scale of %g is not supported", number);
        return (struct stretch){0};
    }

    struct scale scale = as_fraction(dims, (float)number);
    return (struct stretch){from, dim_div(dims, dim_mul(dims, from, scale.over), scale.under),
                            .scale = scale};
}

/* The new size is rounded in FP32, as ONNX Runtime rounds it. */
static struct stretch computed_stretch(struct import *import, const struct dim *from,
                                       struct value *scale)
{
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    struct value *size = build_binary(graph, FN_MUL, build_cast(graph, scale, DT_F32),
                                      build_cast(graph, graph_size(graph, from), DT_F32));
    struct value *over =
        scale_by(graph, build_cast(graph, scale, DT_F64), (double)COMPUTED_DENOMINATOR);
    const struct value *numbers[] = {resolve_sizes(graph, build_cast(graph, size, DT_I64)),
                                     resolve_sizes(graph, build_cast(graph, over, DT_I64))};
    if (!numbers[0] || !numbers[1])
        return (struct stretch){0};

    const struct dim *given = numbers[1]->contents[0];
    int64_t least = COMPUTED_DENOMINATOR / (import->variant == UPSAMPLE ? 1 : MAX_SCALE);
    const struct dim *bounded = dim_min(dims, dim_max(dims, given, dim_constant(dims, least)),
                                        dim_constant(dims, COMPUTED_DENOMINATOR * MAX_SCALE));
    graph_require(graph, dim_equal(dims, given, bounded), import->in[0], NULL,
                  "a scale must be from 1/65536 to 65536, and in Upsample at least 1");
    return (struct stretch){from, numbers[0]->contents[0],
                            .scale = {bounded, dim_constant(dims, COMPUTED_DENOMINATOR)}};
}

static void read_scales(struct import *import, struct value *scales, const struct integers *axes,
                        struct stretch *stretches)
{
    struct graph *graph = import->graph;
    require_vector(graph, import->in[0], scales, dim_constant(import->dims, axes->count),
                   "it needs one scale for each axis");

    for (int i = 0; i < axes->count && graph_is_ok(graph); i++) {
        double number;
        struct value *scale = scale_at(graph, scales, i);
        const struct dim *from = import->in[0]->shape.at[axes->at[i]->low];
        stretches[axes->at[i]->low] = value_is_scalar(scale, &number)
                                          ? fixed_stretch(import, from, number)
                                          : computed_stretch(import, from, scale);
    }
    if (graph_is_ok(graph))
        drop_idle_scales(import->dims, stretches);
}

/* Gives every axis the smallest of their scales, or the largest. */
static void keep_aspect(struct dim_table *dims, enum policy policy, const struct integers *axes,
                        struct stretch *stretches)
{
    struct scale best = stretches[axes->at[0]->low].scale;
    for (int i = 1; i < axes->count; i++) {
        struct scale scale = stretches[axes->at[i]->low].scale;
        const struct dim *own = dim_mul(dims, scale.over, best.under);
        const struct dim *other = dim_mul(dims, best.over, scale.under);
        const struct dim *wins =
            policy == NOT_LARGER ? dim_less(dims, own, other) : dim_less(dims, other, own);
        best = (struct scale){dim_select(dims, wins, scale.over, best.over),
                              dim_select(dims, wins, scale.under, best.under)};
    }

    for (int i = 0; i < axes->count; i++) {
        struct stretch *stretch = &stretches[axes->at[i]->low];
        const struct dim *scaled =
            dim_mul(dims, stretch->from, dim_add(dims, best.over, best.over));
        stretch->to =
            dim_div(dims, dim_add(dims, scaled, best.under), dim_add(dims, best.under, best.under));
        stretch->scale = best;
    }
}

static void read_sizes(struct import *import, const struct integers *axes, enum policy policy,
                       struct stretch *stretches)
{
    struct integers sizes = import_integers(import, 3, "sizes");
    if (sizes.count != axes->count || sizes.count == 0)
        graph_fail(import->graph, ST_INVALID, "it has %d sizes for %d axes", sizes.count,
                   axes->count);
    if (!graph_is_ok(import->graph))
        return;

    for (int i = 0; i < axes->count; i++) {
        const struct dim *from = import->in[0]->shape.at[axes->at[i]->low];
        stretches[axes->at[i]->low] =
            (struct stretch){from, sizes.at[i], .scale = {sizes.at[i], from}};
    }
    if (policy != STRETCH)
        keep_aspect(import->dims, policy, axes, stretches);
}

/* The region has the beginnings along all the axes, and then the ends. */
static void read_region(struct import *import, const struct integers *axes,
                        struct stretch *stretches)
{
    struct graph *graph = import->graph;
    if (!import->in[1])
        graph_fail(graph, ST_INVALID, "to crop, it needs the input 'roi'");
    require_vector(graph, import->in[0], import->in[1], dim_constant(import->dims, 2 * axes->count),
                   "the region needs a beginning and an end for each axis");

    for (int i = 0; i < axes->count && graph_is_ok(graph); i++) {
        struct value *region = build_cast(graph, import->in[1], DT_F64);
        struct value *begin = take_at(graph, region, 0, i);
        struct value *end = take_at(graph, region, 0, axes->count + i);
        struct stretch *stretch = &stretches[axes->at[i]->low];

        double low, high;
        if (changes(stretch) || !value_is_scalar(begin, &low) || !value_is_scalar(end, &high) ||
            low != 0 || high != 1) {
            stretch->begin = begin;
            stretch->end = end;
        }
    }
}

/* NULL if it has none. */
static struct value *find_scales(struct import *import)
{
    if (import->opset >= 9)
        return import->in[import->opset < 11 ? 1 : 2];

    const Onnx__Attribute *scales = attribute_find(import, "scales", ONNX__ATTRIBUTE__TYPE__FLOATS);
    return scales ? copy_numbers(import->graph, DT_F32, scales->floats,
                                 (struct shape){1, {(int64_t)scales->n_floats}})
                  : NULL;
}

/* Before opset 11, and in Upsample, there is little to choose. */
static void import_resize(struct import *import)
{
    static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
    static const char *const mappings[] = {
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
        "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                            "ceil", NULL};
    static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};

    bool is_old = import->opset < 11;
    struct resize resize = {
        .graph = import->graph,
        .mode = (enum mode)attribute_choice(import, "mode", modes),
        .mapping = is_old ? ASYMMETRIC
                          : (enum mapping)attribute_choice(import, "coordinate_transformation_mode",
                                                           mappings),
        .rounding =
            is_old ? BY_SCALE : (enum rounding)attribute_choice(import, "nearest_mode", roundings),
        .cubic_a = attribute_float(import, "cubic_coeff_a", -0.75),
        .beyond = attribute_float(import, "extrapolation_value", 0),
        .antialiases = attribute_int(import, "antialias", 0),
        .excludes_outside = attribute_int(import, "exclude_outside", 0),
    };
    enum policy policy =
        (enum policy)attribute_choice(import, "keep_aspect_ratio_policy", policies);

    struct stretch stretches[MAX_RANK] = {0};
    struct integers axes = import_axis_list(import, 4, import->in[0]->shape.rank);
    struct value *scales = find_scales(import);
    if (scales && value_elements(scales) != 0)
        read_scales(import, scales, &axes, stretches);
    else
        read_sizes(import, &axes, policy, stretches);
    if (resize.mapping == TF_CROP_AND_RESIZE)
        read_region(import, &axes, stretches);
    import->out[0] = resize_all(&resize, import->in[0], stretches);
}

const struct onnx_op onnx_resize_ops[] = {
    {"Resize", 1, 4, import_resize, RESIZE},
    {"Upsample", 1, 4, import_resize, UPSAMPLE},
    {0},
};
