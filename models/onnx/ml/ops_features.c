/* ops_features.c: the ops of ai.onnx.ml that prepare features, and those that pass results on. */
#include <inttypes.h>
#include <math.h>

#include "base/macros.h"
#include "graph/ops/classic.h"
#include "models/onnx/ml/scores.h"

/* Numbers */

/* A list with an entry for each feature of x, or one for all, in x's type. */
static struct value *per_feature(struct import *import, const struct value *x, struct list list)
{
    struct graph *graph = import->graph;
    struct value *vector = build_cast(graph, list_constant(graph, list), x->dtype);
    if (list.count == 1)
        return take_at(graph, vector, 0, 0);

    struct value shown = {.name = list.name, .shape = vector->shape};
    require_vector(graph, import->in[0], &shown, dims_from_end(&x->shape, -1),
                   "there must be an entry for each feature, or one for all");
    return vector;
}

static struct value *as_floats(struct graph *graph, struct value *x)
{
    return x->dtype == DT_F64 ? x : build_cast(graph, x, DT_F32);
}

static struct value *nan_as_lowest(struct graph *graph, struct value *x)
{
    return build_where(graph, build_unary(graph, FN_IS_NAN, x),
                       graph_scalar(graph, x->dtype, -INFINITY), x);
}

static void import_scaler(struct import *import)
{
    struct graph *graph = import->graph;
    struct list offsets = attribute_floats(import, "offset"),
                scales = attribute_floats(import, "scale");
    struct value *x = as_floats(graph, import->in[0]);
    if (offsets.count > 0)
        x = build_binary(graph, FN_SUB, x, per_feature(import, x, offsets));
    if (scales.count > 0)
        x = build_binary(graph, FN_MUL, x, per_feature(import, x, scales));
    import->out[0] = build_cast(graph, x, DT_F32);
}

/* As in ONNX Runtime, MAX is the largest number, and not the largest magnitude. */
static void import_normalizer(struct import *import)
{
    enum {
        MAX_NORM,
        L1_NORM,
        L2_NORM
    };
    static const char *const names[] = {"MAX", "L1", "L2", NULL};
    struct graph *graph = import->graph;
    int kind = attribute_choice(import, "norm", names);
    struct value *x = import_features(import, DT_F32);

    struct value *terms = kind == MAX_NORM  ? nan_as_lowest(graph, x)
                          : kind == L1_NORM ? build_unary(graph, FN_ABS, x)
                                            : build_binary(graph, FN_MUL, x, x);
    struct value *norm =
        reduce_axes(graph, terms, kind == MAX_NORM ? REDUCE_MAX : REDUCE_SUM, 1U << 1);
    if (kind == L2_NORM)
        norm = build_unary(graph, FN_SQRT, norm);

    norm = build_where(graph, with_number(graph, FN_EQUAL, norm, 0), graph_scalar(graph, DT_F32, 1),
                       norm);
    import->out[0] =
        build_reshape(graph, build_binary(graph, FN_DIV, x, norm), &import->in[0]->shape);
}

static void import_imputer(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    struct list imputed = either_list(import, attribute_floats(import, "imputed_value_floats"),
                                      attribute_ints(import, "imputed_value_int64s"));
    double real = attribute_float(import, "replaced_value_float", 0);
    int64_t integer = attribute_int(import, "replaced_value_int64", 0);
    require_given(import, imputed);

    struct value *replaced = imputed.dtype == DT_I64
                                 ? copy_numbers(graph, DT_I64, &integer, (struct shape){0})
                                 : graph_scalar(graph, DT_F32, real);
    struct value *is_missing =
        imputed.dtype != DT_I64 && isnan(real)
            ? build_unary(graph, FN_IS_NAN, x)
            : build_binary(graph, FN_EQUAL, x, build_cast(graph, replaced, x->dtype));
    import->out[0] = build_where(graph, is_missing, per_feature(import, x, imputed), x);
}

static void import_binarizer(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = as_floats(graph, import->in[0]);
    struct value *threshold =
        graph_scalar(graph, x->dtype, attribute_float(import, "threshold", 0));
    import->out[0] =
        build_cast(graph, build_binary(graph, FN_LESS, threshold, x), import->in[0]->dtype);
}

/* Categories */

/* The default for values of that type. */
static struct list attribute_default(struct import *import, enum dtype dtype)
{
    struct graph *graph = import->graph;
    struct text *text = graph_alloc(graph, 1, sizeof *text);
    double *number = graph_alloc(graph, 1, sizeof *number);
    if (!text || !number)
        return (struct list){0};

    *text = text_of(attribute_string(import, "default_string", "_Unused"));
    double real = attribute_float(import, "default_float", -0.0);
    int64_t integer = attribute_int(import, "default_int64", -1);
    if (dtype_is_float(dtype))
        element_store_double(number, dtype, 0, real);
    else if (dtype != DT_BYTES)
        element_store_int(number, dtype, 0, integer);

    struct list tensor = attribute_elements(import, "default_tensor");
    return tensor.count > 0
               ? tensor
               : (struct list){"default", dtype == DT_BYTES ? (void *)text : number, dtype, 1};
}

static void map_input(struct import *import, struct list keys, struct list values)
{
    require_given(import, keys);
    import->out[0] =
        map_through(import, import->in[0], keys, values, attribute_default(import, values.dtype));
}

/* The input's type tells the direction. */
static void map_either_way(struct import *import, struct list strings, struct list integers)
{
    bool takes_strings = import->in[0]->dtype == DT_BYTES;
    map_input(import, takes_strings ? strings : integers, takes_strings ? integers : strings);
}

static void import_category_mapper(struct import *import)
{
    map_either_way(import, attribute_strings(import, "cats_strings"),
                   attribute_ints(import, "cats_int64s"));
}

static struct list attribute_of_any_type(struct import *import, const char *word)
{
    struct graph *graph = import->graph;
    struct list list = attribute_strings(import, graph_text(graph, "%s_strings", word));
    list = either_list(import, list, attribute_ints(import, graph_text(graph, "%s_int64s", word)));
    list =
        either_list(import, list, attribute_floats(import, graph_text(graph, "%s_floats", word)));
    return either_list(import, list,
                       attribute_elements(import, graph_text(graph, "%s_tensor", word)));
}

/* In opset 1, a class's number is its place in the list. */
static void import_label_encoder(struct import *import)
{
    struct list classes = attribute_strings(import, "classes_strings");
    if (classes.count == 0) {
        map_input(import, attribute_of_any_type(import, "keys"),
                  attribute_of_any_type(import, "values"));
        return;
    }

    int64_t *numbers = graph_alloc(import->graph, (size_t)classes.count, sizeof *numbers);
    if (!numbers)
        return;
    for (int64_t i = 0; i < classes.count; i++)
        numbers[i] = i;
    map_either_way(import, classes, (struct list){classes.name, numbers, DT_I64, classes.count});
}

/* A float is truncated, and NaN is in no category. */
static struct value *as_integers(struct graph *graph, struct value *x)
{
    return dtype_is_float(x->dtype) ? build_cast(graph, nan_as_lowest(graph, x), DT_I64) : x;
}

/* Counts each element's category, as a text of one word. */
static void import_one_hot_encoder(struct import *import)
{
    static const int32_t unknown = NO_TOKEN;
    struct graph *graph = import->graph;
    struct list categories = either_list(import, attribute_ints(import, "cats_int64s"),
                                         attribute_strings(import, "cats_strings"));
    struct list positions = list_of_positions(graph, categories.count);
    struct list fallback = {"zeros", &unknown, DT_I32, attribute_int(import, "zeros", 1) != 0};
    int32_t(*grams)[2] = graph_alloc(graph, (size_t)categories.count, sizeof *grams);
    if (!require_given(import, categories) || !grams)
        return;

    for (int32_t i = 0; i < categories.count; i++)
        grams[i][0] = grams[i][1] = i;
    struct value *x =
        map_through(import, as_integers(graph, import->in[0]), categories, positions, fallback);
    struct shape shape = {2, {categories.count, 2}};
    import->out[0] =
        build_count_ngrams(graph, insert_axis(graph, x, x->shape.rank),
                           copy_numbers(graph, DT_I32, grams, shape), categories.count, 1);
}

/* Columns */

/* Whether the indices are constants that count up by one, within the size. */
static bool is_range(const struct value *indices, const struct dim *size)
{
    int64_t count = value_elements(indices);
    bool is_so = indices->kind == VALUE_CONSTANT && indices->contents && count > 0;
    for (int64_t i = 0; is_so && i < count; i++) {
        int64_t index = indices->contents[i]->low;
        is_so = index >= 0 && index < size->low && index - i == indices->contents[0]->low;
    }
    return is_so;
}

/* A vector gives a matrix of one row. */
static void import_array_feature_extractor(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    struct value *indices = join_axes(graph, import->in[1], 0, import->in[1]->shape.rank);
    if (x->shape.rank == 1)
        x = insert_axis(graph, x, 0);
    if (!require_axis(graph, x, 0))
        return;

    int axis = x->shape.rank - 1;
    import->out[0] =
        indices->dtype == DT_I64 && is_range(indices, x->shape.at[axis])
            ? build_slice(graph, x, axis, indices->contents[0], indices->shape.at[0], 1)
            : build_gather(graph, &op_gather, x, indices, axis);
}

/* Each input is cut, or filled with zeros, to its stated width. */
static void import_feature_vectorizer(struct import *import)
{
    struct graph *graph = import->graph;
    struct list widths = attribute_ints(import, "inputdimensions");
    if (!require_count(import, widths, (int64_t)import->in_count))
        return;

    for (size_t i = 0; i < import->in_count; i++) {
        struct value *x = flatten_at(graph, import->in[i], import->in[i]->shape.rank > 1);
        struct dims shape = {2,
                             {dims_from_end(&x->shape, -2),
                              dim_constant(import->dims, list_int(widths, (int64_t)i))}};
        struct dims before = dims_filled(2, &dim_zero);
        import->in[i] = build_pad(graph, build_cast(graph, x, DT_F32), PAD_CONSTANT,
                                  graph_scalar(graph, DT_F32, 0), &before, &shape);
    }
    import->out[0] = build_concat(graph, import->in, import->in_count, 1);
}

/* The protocol has no maps. So the scores stay a matrix, with a column for each label in turn. */
static void import_zip_map(struct import *import)
{
    struct list labels = attribute_labels(import, "classlabels_int64s");
    struct value *scores = import_features(import, DT_F32);
    struct value shown = {.name = labels.name,
                          .shape = {1, {dim_constant(import->dims, labels.count)}}};
    require_vector(import->graph, import->in[0], &shown, dims_from_end(&scores->shape, -1),
                   "there must be a label for each score");
    import->out[0] = scores;
}

const struct onnx_op onnx_feature_ops[] = {
    {"ArrayFeatureExtractor", 2, 2, import_array_feature_extractor, 0},
    {"Binarizer", 1, 1, import_binarizer, 0},
    {"CategoryMapper", 1, 1, import_category_mapper, 0},
    {"FeatureVectorizer", 1, ANY_NUMBER, import_feature_vectorizer, 0},
    {"Imputer", 1, 1, import_imputer, 0},
    {"LabelEncoder", 1, 1, import_label_encoder, 0},
    {"Normalizer", 1, 1, import_normalizer, 0},
    {"OneHotEncoder", 1, 1, import_one_hot_encoder, 0},
    {"Scaler", 1, 1, import_scaler, 0},
    {"ZipMap", 1, 1, import_zip_map, 0},
    {0},
};
