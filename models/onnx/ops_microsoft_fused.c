/* ops_microsoft_fused.c: the products with an activation that ONNX Runtime's sessions write when
 * they save an optimized model, and its own forms of other ops. */
#include <string.h>

#include "base/macros.h"
#include "graph/ops/frames.h"
#include "models/onnx/axes.h"

#define MAX_PARAMETERS 3

/* Applies the op that the attribute `activation` names, with these of its attributes. */
static struct value *activate(struct import *import, struct value *x, const char *const *names,
                              const float *numbers, size_t count)
{
    static const char *const activations[] = {"Identity",
                                              "Clip",
                                              "Elu",
                                              "HardSigmoid",
                                              "HardSwish",
                                              "LeakyRelu",
                                              "ParametricSoftplus",
                                              "Relu",
                                              "ScaledTanh",
                                              "Selu",
                                              "Sigmoid",
                                              "Softplus",
                                              "Softsign",
                                              "Tanh",
                                              "ThresholdedRelu",
                                              NULL};
    const char *name = activations[attribute_choice(import, "activation", activations)];

    Onnx__Attribute attributes[MAX_PARAMETERS], *list[MAX_PARAMETERS];
    for (size_t i = 0; i < count; i++) {
        onnx__attribute__init(list[i] = &attributes[i]);
        attributes[i].name = (char *)names[i];
        attributes[i].type = ONNX__ATTRIBUTE__TYPE__FLOAT;
        attributes[i].f = numbers[i];
    }

    Onnx__Node node = *import->node;
    node.attribute = list;
    node.n_attribute = count;
    struct import inner = *import;
    inner.node = &node;
    inner.read_attributes = 0;
    x = import_as(&inner, name, &x, 1);
    attributes_check_all_read(&inner);
    return x;
}

static void import_fused_conv(struct import *import)
{
    static const char *const names[][2] = {{"alpha", "beta"}, {"min", "max"}};
    struct value *const *in = import->in;
    const Onnx__Attribute *list =
        attribute_find(import, "activation_params", ONNX__ATTRIBUTE__TYPE__FLOATS);
    if (list && list->n_floats > COUNT_OF(names[0])) {
        graph_fail(import->graph, ST_INVALID, "no activation has over 2 parameters");
        return;
    }

    bool clips = strcmp(attribute_string(import, "activation", ""), "Clip") == 0;
    struct value *y =
        add_optional(import->graph, import_convolution(import, in[0], in[1], in[2]), in[3]);
    import->out[0] =
        activate(import, y, names[clips], list ? list->floats : NULL, list ? list->n_floats : 0);
}

static void import_fused_gemm(struct import *import)
{
    static const char *const attributes[MAX_PARAMETERS] = {"activation_alpha", "activation_beta",
                                                           "activation_gamma"};
    const char *names[MAX_PARAMETERS];
    float numbers[MAX_PARAMETERS];
    size_t count = 0;
    for (size_t i = 0; i < MAX_PARAMETERS; i++) {
        const Onnx__Attribute *number =
            attribute_find(import, attributes[i], ONNX__ATTRIBUTE__TYPE__FLOAT);
        if (number) {
            names[count] = strchr(attributes[i], '_') + 1;
            numbers[count++] = number->f;
        }
    }

    struct value *y = import_as(import, "Gemm", import->in, import->in_count);
    import->out[0] = activate(import, y, names, numbers, count);
}

/* With `transBatch`, a factor has its rows as its first axis. */
static void import_fused_matmul(struct import *import)
{
    static const char *const names[] = {"transBatchA", "transBatchB"};
    for (int i = 0; i < 2; i++)
        if (attribute_int(import, names[i], 0))
            import->in[i] =
                move_axis(import->graph, import->in[i], 0, import->in[i]->shape.rank - 2);
    import->out[0] = import_scaled_product(import);
}

/* From the differences, since a sum of products would cancel for rows that are near. */
static void import_distances(struct import *import)
{
    static const char *const metrics[] = {"sqeuclidean", "euclidean", NULL};
    struct graph *graph = import->graph;
    struct value *a = import->in[0], *b = import->in[1];
    const struct dim *fits =
        dim_equal(import->dims, dims_from_end(&a->shape, -1), dims_from_end(&b->shape, -1));
    graph_require(graph, a->shape.rank == 2 && b->shape.rank == 2 ? fits : &dim_zero, a, b,
                  "they must be matrices of one width");

    struct value *x = build_binary(graph, FN_SUB, insert_axis(graph, a, 1), b);
    x = reduce_axes(graph, build_binary(graph, FN_MUL, x, x), REDUCE_SUM, 1U << 2);
    x = drop_axes(graph, x, 1U << 2);
    import->out[0] =
        attribute_choice(import, "metric", metrics) ? build_unary(graph, FN_SQRT, x) : x;
}

static void import_expand_dims(struct import *import)
{
    import->out[0] = import_as(import, "Unsqueeze", import->in, import->in_count);
}

static void import_unfold(struct import *import)
{
    struct dim_table *dims = import->dims;
    int axis = attribute_axis(import, "dim", -1);
    struct value *x = build_frames(import->graph, import->in[0], axis,
                                   dim_constant(dims, attribute_int(import, "size", 0)),
                                   dim_constant(dims, attribute_int(import, "step", 1)));
    import->out[0] = move_axis(import->graph, x, axis + 1, x->shape.rank - 1);
}

const struct onnx_op onnx_microsoft_fused_ops[] = {
    {"CDist", 2, 2, import_distances, 0},
    {"ExpandDims", 2, 2, import_expand_dims, 0},
    {"FusedConv", 2, 4, import_fused_conv, 0},
    {"FusedGemm", 2, 3, import_fused_gemm, 0},
    {"FusedMatMul", 2, 2, import_fused_matmul, 0},
    {"GatherND", 2, 2, import_standard, 0},
    {"GridSample", 2, 2, import_standard, 0},
    {"TransposeMatMul", 2, 2, import_fused_matmul, 0},
    {"Trilu", 1, 2, import_standard, 0},
    {"UnfoldTensor", 1, 1, import_unfold, 0},
    {0},
};
