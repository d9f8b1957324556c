/* ops_linear.c: linear models, and support vector machines, which are linear in their kernels. */
#include <inttypes.h>

#include "base/macros.h"
#include "graph/ops/classic.h"
#include "models/onnx/ml/scores.h"

static struct value *add_list(struct import *import, struct value *y, struct list list)
{
    struct graph *graph = import->graph;
    if (!require_count(import, list, dims_from_end(&y->shape, -1)->low))
        return &graph->dummy;
    return build_binary(graph, FN_ADD, y, list_constant(graph, list));
}

/* Linear models */

static struct value *linear_scores(struct import *import, struct list intercepts, int64_t count)
{
    struct value *y = weigh_features(import, import_features(import, DT_F32),
                                     attribute_floats(import, "coefficients"), count);
    return intercepts.count > 0 ? add_list(import, y, intercepts) : y;
}

static void import_linear_regressor(struct import *import)
{
    struct value *y = linear_scores(import, attribute_floats(import, "intercepts"),
                                    attribute_int(import, "targets", 1));
    import->out[0] = transform_scores(import->graph, y, attribute_transform(import));
}

static void import_linear_classifier(struct import *import)
{
    struct graph *graph = import->graph;
    struct list labels = attribute_labels(import, "classlabels_ints");
    struct list intercepts = attribute_floats(import, "intercepts");
    enum transform transform = attribute_transform(import);
    attribute_ignore(import, "multi_class"); /* the transform says the same */

    bool has_one_score = labels.count == 2 && intercepts.count == 1;
    struct value *y = linear_scores(import, intercepts, has_one_score ? 1 : labels.count);
    if (has_one_score)
        set_prediction(import, pick_of_two(graph, y, 0, labels),
                       score_two_classes(graph, y, transform, true));
    else
        set_prediction(import, pick_labels(graph, y, labels),
                       transform_scores(graph, y, transform));
}

/* Support vector machines */

enum svm_kernel {
    SVM_LINEAR,
    SVM_POLYNOMIAL,
    SVM_RBF,
    SVM_SIGMOID,
};

/* For each row, its kernel with each support vector. With none, the row itself. */
static struct value *import_kernels(struct import *import, int64_t vector_count)
{
    static const char *const names[] = {"LINEAR", "POLY", "RBF", "SIGMOID", NULL};
    struct graph *graph = import->graph;
    enum svm_kernel kernel = (enum svm_kernel)attribute_choice(import, "kernel_type", names);
    struct list parameters = attribute_floats(import, "kernel_params");
    struct list vectors = attribute_floats(import, "support_vectors");

    struct value *x = import_features(import, DT_F32);
    if (vector_count == 0)
        return x;
    if (kernel == SVM_LINEAR)
        return weigh_features(import, x, vectors, vector_count);
    if (!require_count(import, parameters, 3))
        return &graph->dummy;

    double gamma = list_number(parameters, 0);
    if (kernel == SVM_RBF) {
        struct value *points = import_columns(import, vectors, vector_count);
        require_features(import, x, dims_from_end(&points->shape, -2)->low);
        struct value *distances = build_squared_distances(graph, x, points);
        return build_unary(graph, FN_EXP, scale_by(graph, distances, -gamma));
    }

    struct value *dots = scale_by(graph, weigh_features(import, x, vectors, vector_count), gamma);
    dots = with_number(graph, FN_ADD, dots, list_number(parameters, 1));
    return kernel == SVM_SIGMOID ? build_unary(graph, FN_TANH, dots)
                                 : with_number(graph, FN_POW, dots, list_number(parameters, 2));
}

/* So many sums of the kernels, which share the first offset. */
static struct value *weigh_kernels(struct import *import, struct value *kernels, int64_t count)
{
    struct list offsets = attribute_floats(import, "rho");
    struct value *y =
        weigh_features(import, kernels, attribute_floats(import, "coefficients"), count);
    return require_given(import, offsets)
               ? with_number(import->graph, FN_ADD, y, list_number(offsets, 0))
               : y;
}

static void import_svm_regressor(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *kernels = import_kernels(import, attribute_int(import, "n_supports", 0));
    struct value *y = weigh_kernels(import, kernels, 1);
    if (attribute_int(import, "one_class", 0)) {
        struct value *is_inside = build_binary(graph, FN_LESS, graph_scalar(graph, DT_F32, 0), y);
        y = build_where(graph, is_inside, graph_scalar(graph, DT_F32, 1),
                        graph_scalar(graph, DT_F32, -1));
    }
    import->out[0] = transform_scores(graph, y, attribute_transform(import));
}

static int64_t count_vectors(struct import *import, struct list counts)
{
    int64_t total = 0;
    for (int64_t i = 0; i < counts.count; i++) {
        if (list_int(counts, i) < 0)
            graph_fail(import->graph, ST_INVALID, "attribute '%s' has a negative count",
                       counts.name);
        total = saturating_add(total, list_int(counts, i));
    }
    return total;
}

/* A classifier decides between each pair of its classes. */
static struct value *score_pairs(struct import *import, struct value *kernels, struct list counts)
{
    struct graph *graph = import->graph;
    struct list coefficients = attribute_floats(import, "coefficients");
    struct shape shape = {2, {counts.count - 1, count_vectors(import, counts)}};
    int64_t *starts = graph_alloc(graph, (size_t)counts.count + 1, sizeof *starts);
    if (!require_given(import, coefficients) ||
        !require_count(import, coefficients, saturating_mul(shape.dims[0], shape.dims[1])) ||
        !starts)
        return &graph->dummy;

    for (int64_t i = 0; i < counts.count; i++)
        starts[i + 1] = starts[i] + list_int(counts, i);
    struct value *sums = build_score_pairs(
        graph, kernels, copy_numbers(graph, DT_F32, coefficients.data, shape),
        copy_numbers(graph, DT_I64, starts, (struct shape){1, {counts.count + 1}}));
    return add_list(import, sums, attribute_floats(import, "rho"));
}

/* How many of its pairs each class wins. The first of a pair does if the score is positive. */
static struct value *count_wins(struct graph *graph, struct value *scores, int64_t classes)
{
    struct shape shape = {2, {classes, classes - 1}};
    int64_t *pairs = graph_alloc(graph, (size_t)shape_elements(&shape), sizeof *pairs);
    uint8_t *is_first = graph_alloc(graph, (size_t)shape_elements(&shape), sizeof *is_first);
    if (!pairs || !is_first)
        return &graph->dummy;

    for (int64_t i = 0; i < classes; i++) {
        for (int64_t j = i + 1; j < classes; j++) {
            int64_t of_first = i * (classes - 1) + j - 1, of_second = j * (classes - 1) + i;
            pairs[of_first] = pairs[of_second] = pair_index(i, j, classes);
            is_first[of_first] = true;
        }
    }

    struct value *first_wins = build_binary(graph, FN_LESS, graph_scalar(graph, DT_F32, 0), scores);
    first_wins =
        build_gather(graph, &op_gather, first_wins, copy_numbers(graph, DT_I64, pairs, shape), 1);
    struct value *wins =
        build_binary(graph, FN_EQUAL, first_wins, copy_numbers(graph, DT_BOOL, is_first, shape));
    wins = reduce_axes(graph, build_cast(graph, wins, DT_F32), REDUCE_SUM, 1U << 2);
    return drop_axes(graph, wins, 1U << 2);
}

/* Platt's sigmoid for each pair, kept off 0 and 1 as in LIBSVM. */
static struct value *estimate_probabilities(struct import *import, struct value *scores,
                                            struct list slopes, int64_t classes)
{
    struct graph *graph = import->graph;
    require_count(import, slopes, dims_from_end(&scores->shape, -1)->low);
    struct value *logits =
        add_list(import, build_binary(graph, FN_MUL, scores, list_constant(graph, slopes)),
                 attribute_floats(import, "prob_b"));
    struct value *pairs = build_unary(graph, FN_SIGMOID, build_unary(graph, FN_NEG, logits));
    return build_couple_pairs(graph, clamp(graph, pairs, 1e-7, 1 - 1e-7), classes);
}

static void classify_by_pairs(struct import *import, struct value *kernels, struct list counts,
                              struct list labels)
{
    struct graph *graph = import->graph;
    struct list slopes = attribute_floats(import, "prob_a");
    enum transform transform = attribute_transform(import);
    require_count(import, counts, labels.count);
    struct value *scores = score_pairs(import, kernels, counts);
    if (!graph_is_ok(graph))
        return;

    struct value *winners = pick_labels(graph, count_wins(graph, scores, labels.count), labels);
    if (slopes.count > 0)
        scores = estimate_probabilities(import, scores, slopes, labels.count);
    else
        require_count(import, attribute_floats(import, "prob_b"), 0);

    bool has_one_score = slopes.count == 0 && labels.count == 2;
    set_prediction(import, winners,
                   has_one_score
                       ? score_two_classes(graph, scores, transform, transform != TRANSFORM_NONE)
                       : transform_scores(graph, scores, transform));
}

static void import_svm_classifier(struct import *import)
{
    struct graph *graph = import->graph;
    struct list labels = attribute_labels(import, "classlabels_ints");
    struct list counts = attribute_ints(import, "vectors_per_class");
    int64_t vector_count = count_vectors(import, counts);
    struct value *kernels = import_kernels(import, vector_count);
    if (vector_count > 0) {
        classify_by_pairs(import, kernels, counts, labels);
        return;
    }

    struct value *y = weigh_kernels(import, kernels, labels.count);
    set_prediction(import, pick_labels(graph, y, labels),
                   transform_scores(graph, y, attribute_transform(import)));
}

const struct onnx_op onnx_linear_model_ops[] = {
    {"LinearClassifier", 1, 1, import_linear_classifier, 0},
    {"LinearRegressor", 1, 1, import_linear_regressor, 0},
    {"SVMClassifier", 1, 1, import_svm_classifier, 0},
    {"SVMRegressor", 1, 1, import_svm_regressor, 0},
    {0},
};
