/* ops_retired.c: the experimental ops that ONNX dropped at opset 10, and old files still have. */
#include "models/onnx/import.h"

static void import_affine(struct import *import)
{
    struct value *x = scale_by(import->graph, import->in[0], attribute_float(import, "alpha", 1));
    import->out[0] = with_number(import->graph, FN_ADD, x, attribute_float(import, "beta", 0));
}

static void import_scale(struct import *import)
{
    import->out[0] = scale_by(import->graph, import->in[0], attribute_float(import, "scale", 1));
}

/* alpha * function(beta * x) */
static void import_scaled_function(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = scale_by(graph, import->in[0], attribute_float(import, "beta", 1));
    x = build_unary(graph, (enum function)import->variant, x);
    import->out[0] = scale_by(graph, x, attribute_float(import, "alpha", 1));
}

static void import_image_scaler(struct import *import)
{
    struct graph *graph = import->graph;
    const Onnx__Attribute *list = attribute_find(import, "bias", ONNX__ATTRIBUTE__TYPE__FLOATS);
    import_scale(import);
    if (!list || !require_axis(graph, import->in[0], 1))
        return;

    struct value *x = import->out[0];
    struct value *bias =
        copy_numbers(graph, DT_F32, list->floats, (struct shape){1, {(int64_t)list->n_floats}});
    require_vector(graph, x, bias, x->shape.at[1], "it needs one bias for each channel");
    bias = align_at(graph, build_cast(graph, bias, x->dtype), 1, x->shape.rank);
    import->out[0] = build_binary(graph, FN_ADD, x, bias);
}

/* The border is (left, top, right, bottom), and `scale` any (height, width) of the result. */
static void import_crop(struct import *import)
{
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    struct value *x = import->in[0];
    struct integers border = import_integers(import, 1, "border");
    struct integers sizes = import_integers(import, 1, "scale");
    if (x->shape.rank != 4 || border.count != 4 || (sizes.count != 0 && sizes.count != 2))
        graph_fail(graph, ST_INVALID, "it takes rank 4, a 'border' of 4 numbers, and any 2 sizes");

    for (int i = 0; i < 2 && graph_is_ok(graph); i++) {
        const struct dim *start = border.at[1 - i];
        const struct dim *rest = dim_sub(dims, x->shape.at[2 + i], start);
        const struct dim *count = sizes.count ? sizes.at[i] : dim_sub(dims, rest, border.at[3 - i]);
        const struct dim *least =
            dim_min(dims, dim_min(dims, start, count), dim_sub(dims, rest, count));
        graph_require(graph, dim_less_equal(dims, &dim_zero, least), x, NULL,
                      "what is kept must lie within it");
        x = build_slice(graph, x, 2 + i, start, count, 1);
    }
    import->out[0] = x;
}

static void import_dynamic_slice(struct import *import)
{
    import->out[0] = import_as(import, "Slice", import->in, import->in_count);
}

const struct onnx_op onnx_retired_ops[] = {
    {"Affine", 1, 1, import_affine, 0},
    {"Crop", 1, 1, import_crop, 0},
    {"DynamicSlice", 3, 4, import_dynamic_slice, 0},
    {"ImageScaler", 1, 1, import_image_scaler, 0},
    {"ParametricSoftplus", 1, 1, import_scaled_function, FN_SOFTPLUS},
    {"Scale", 1, 1, import_scale, 0},
    {"ScaledTanh", 1, 1, import_scaled_function, FN_TANH},
    {0},
};
