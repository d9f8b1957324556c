/* ops_shape.c: ONNX's ops that make constants, tell shapes or change them. */
#include "base/macros.h"
#include "graph/ops/strings.h"
#include "models/onnx/axes.h"
#include "models/onnx/lists.h"
#include "models/onnx/sizes.h"

static void import_identity(struct import *import)
{
    import->out[0] = import->in[0];
}

static void import_constant(struct import *import)
{
    struct graph *graph = import->graph;
    const Onnx__Attribute *value;

    if ((value = attribute_find(import, "value", ONNX__ATTRIBUTE__TYPE__TENSOR)))
        import->out[0] = import_tensor(import, value->t);
    else if ((value = attribute_find(import, "value_float", ONNX__ATTRIBUTE__TYPE__FLOAT)))
        import->out[0] = copy_numbers(graph, DT_F32, &value->f, (struct shape){0});
    else if ((value = attribute_find(import, "value_int", ONNX__ATTRIBUTE__TYPE__INT)))
        import->out[0] = copy_numbers(graph, DT_I64, &value->i, (struct shape){0});
    else if ((value = attribute_find(import, "value_floats", ONNX__ATTRIBUTE__TYPE__FLOATS)))
        import->out[0] = copy_numbers(graph, DT_F32, value->floats,
                                      (struct shape){1, {(int64_t)value->n_floats }});
    else if ((value = attribute_find(import, "value_ints", ONNX__ATTRIBUTE__TYPE__INTS)))
        import->out[0] =
            copy_numbers(graph, DT_I64, value->ints, (struct shape){1, {(int64_t)value->n_ints }});
    else if ((value = attribute_find(import, "value_string", ONNX__ATTRIBUTE__TYPE__STRING)))
        import->out[0] = graph_string(graph, text_of(value->s));
    else if (attribute_find(import, "value_strings", ONNX__ATTRIBUTE__TYPE__STRINGS))
        import->out[0] = list_constant(graph, attribute_strings(import, "value_strings"));
}

static void import_constant_of_shape(struct import *import)
{
    struct graph *graph = import->graph;
    const Onnx__Attribute *value = attribute_find(import, "value", ONNX__ATTRIBUTE__TYPE__TENSOR);
    struct value *fill = value ? import_tensor(import, value->t) : graph_scalar(graph, DT_F32, 0);

    struct dims shape = import_dims(import, 0, "sizes");
    import->out[0] = build_expand(graph, build_reshape(graph, fill, &(struct dims){0}), &shape);
}

static int clamp_axis(int64_t axis, int rank)
{
    return (int)MAX(0, MIN(axis < 0 ? axis + rank : axis, rank));
}

static void import_shape(struct import *import)
{
    const struct dims *shape = &import->in[0]->shape;
    int start = clamp_axis(attribute_int(import, "start", 0), shape->rank);
    int end = clamp_axis(attribute_int(import, "end", shape->rank), shape->rank);
    import->out[0] = graph_sizes(import->graph, DT_I64, &(struct shape){1, { MAX(end - start, 0) }},
                                 shape->at + start);
}

static void import_size(struct import *import)
{
    import->out[0] = graph_size(import->graph, dims_elements(import->dims, &import->in[0]->shape));
}

/* A size that comes from a shape stands for itself; only a constant or a client can mean "the same
 * as before" by 0. */
static void copy_zero_sizes(struct dim_table *dims, struct dims *target, const struct dims *before)
{
    for (int i = 0; i < MIN(target->rank, before->rank); i++) {
        const struct dim *size = target->at[i];
        if (size == &dim_zero || size->has_elements)
            target->at[i] = dim_select(dims, dim_equal(dims, size, &dim_zero), before->at[i], size);
    }
}

/* Replaces -1 by whatever is left. Which entry that is may be up to the client. */
static void fill_in_rest(struct import *import, struct dims *target)
{
    struct dim_table *dims = import->dims;
    const struct dim *is_rest[MAX_RANK];
    const struct dim *rests = &dim_zero;
    const struct dim *known = &dim_one;
    for (int i = 0; i < target->rank; i++) {
        is_rest[i] = dim_equal(dims, target->at[i], dim_constant(dims, -1));
        rests = dim_add(dims, rests, is_rest[i]);
        known = dim_mul(dims, known, dim_select(dims, is_rest[i], &dim_one, target->at[i]));
    }

    const struct value asked = {.name = "its new shape", .shape = *target};
    graph_require(import->graph, dim_less_equal(dims, rests, &dim_one), import->in[0], &asked,
                  "only one dimension may be -1");

    const struct dim *rest = dim_div(dims, dims_elements(dims, &import->in[0]->shape), known);
    for (int i = 0; i < target->rank; i++)
        target->at[i] = dim_select(dims, is_rest[i], rest, target->at[i]);
}

static void import_reshape(struct import *import)
{
    struct dims target = import_dims(import, 1, "sizes");
    if (!attribute_int(import, "allowzero", 0))
        copy_zero_sizes(import->dims, &target, &import->in[0]->shape);
    fill_in_rest(import, &target);
    import->out[0] = build_reshape(import->graph, import->in[0], &target);
}

static void import_flatten(struct import *import)
{
    int rank = import->in[0]->shape.rank;
    int64_t axis = attribute_int(import, "axis", 1);
    import->out[0] = flatten_at(import->graph, import->in[0],
                                axis == rank ? rank : import_axis(import, axis, rank));
}

static void import_squeeze(struct import *import)
{
    struct dim_table *dims = import->dims;
    struct value *x = import->in[0];
    struct integers axes =
        chosen_axes(import, import_integers(import, 1, "axes"), 0, x->shape.rank);
    bool takes_all = axes.count == 0;

    for (int i = 0; i < x->shape.rank; i++) {
        const struct dim *is_one = dim_equal(dims, x->shape.at[i], &dim_one);
        if (!takes_all)
            graph_require(import->graph,
                          dim_select(dims, is_listed(dims, &axes, i), is_one, &dim_one), x, NULL,
                          "an axis to squeeze must have size 1");
        else if (is_one == &dim_one)
            axes.at[axes.count++] = dim_constant(dims, i);
        else
            graph_require(import->graph, dim_sub(dims, &dim_one, is_one), x, NULL,
                          "with no axes named, a dynamic size of 1 would change the result's rank");
    }
    import->out[0] = drop_listed(import->graph, x, &axes);
}

static void import_unsqueeze(struct import *import)
{
    struct integers axes = import_integers(import, 1, "axes");
    int rank = import->in[0]->shape.rank + axes.count;
    if (rank > MAX_RANK) {
        graph_fail(import->graph, ST_UNSUPPORTED, "the result has rank %d, and the limit is %d",
                   rank, MAX_RANK);
        return;
    }

    axes = chosen_axes(import, axes, 0, rank);
    import->out[0] = insert_listed(import->graph, import->in[0], &axes);
}

static void import_transpose(struct import *import)
{
    int rank = import->in[0]->shape.rank;
    struct integers list = import_integers(import, 1, "perm");
    if (list.is_given && list.count != rank) {
        graph_fail(import->graph, ST_INVALID, "'perm' has %d axes for rank %d", list.count, rank);
        return;
    }

    int permutation[MAX_RANK];
    for (int i = 0; i < rank; i++)
        permutation[i] = list.is_given ? import_axis(import, list.at[i]->low, rank) : rank - 1 - i;
    import->out[0] = build_transpose(import->graph, import->in[0], permutation);
}

static void import_expand(struct import *import)
{
    struct dims shape = import_dims(import, 1, "sizes");
    import->out[0] = build_expand(import->graph, import->in[0], &shape);
}

/* How many steps fit between two whole numbers, or NULL if they are floats that may be any. */
static const struct dim *count_integers(struct import *import)
{
    struct dim_table *dims = import->dims;
    const struct dim *ends[3];
    for (int i = 0; i < 3; i++) {
        const struct value *end = dtype_is_float(import->in[i]->dtype)
                                      ? as_sizes(import->graph, import->in[i])
                                      : resolve_sizes(import->graph, import->in[i]);
        if (!end)
            return NULL;
        ends[i] = end->contents[0];
    }

    graph_require(import->graph, dim_sub(dims, &dim_one, dim_equal(dims, ends[2], &dim_zero)),
                  import->in[2], NULL, "a range's step must not be 0");
    const struct dim *rounded_down = dim_div(dims, dim_sub(dims, ends[0], ends[1]), ends[2]);
    return dim_max(dims, dim_sub(dims, &dim_zero, rounded_down), &dim_zero);
}

static const struct dim *count_floats(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *step = build_cast(graph, import->in[2], DT_F64);
    struct value *span =
        build_binary(graph, FN_SUB, widen(graph, import->in[1]), widen(graph, import->in[0]));
    struct value *count =
        round_up(graph, build_binary(graph, FN_DIV, build_cast(graph, span, DT_F64), step));

    const struct value *moves = resolve_sizes(graph, build_cast(graph, step, DT_BOOL));
    const struct value *steps = resolve_sizes(graph, build_cast(graph, count, DT_I64));
    if (!moves || !steps)
        return &dim_zero;
    graph_require(graph, moves->contents[0], import->in[2], NULL, "a range's step must not be 0");
    return dim_max(import->dims, steps->contents[0], &dim_zero);
}

static void import_range(struct import *import)
{
    attribute_ignore(import, "stash_type"); /* ours is never below FP32 */
    for (int i = 0; i < 3; i++)
        import->in[i] = build_reshape(import->graph, import->in[i], &(struct dims){0});

    const struct dim *count = count_integers(import);
    import->out[0] = build_range(import->graph, import->in[0], import->in[2],
                                 count ? count : count_floats(import));
}

const struct onnx_op onnx_shape_ops[] = {
    {"Constant", 0, 0, import_constant, 0},
    {"ConstantOfShape", 1, 1, import_constant_of_shape, 0},
    {"Expand", 2, 2, import_expand, 0},
    {"Flatten", 1, 1, import_flatten, 0},
    {"Identity", 1, 1, import_identity, 0},
    {"Range", 3, 3, import_range, 0},
    {"Reshape", 2, 2, import_reshape, 0},
    {"Shape", 1, 1, import_shape, 0},
    {"Size", 1, 1, import_size, 0},
    {"Squeeze", 1, 2, import_squeeze, 0},
    {"Transpose", 1, 1, import_transpose, 0},
    {"Unsqueeze", 1, 2, import_unsqueeze, 0},
    {0},
};
