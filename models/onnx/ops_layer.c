/* ops_layer.c: ONNX's matrix products. */
#include "graph/ops/determinant.h"
#include "models/onnx/quantize.h"

static void import_matmul(struct import *import)
{
    struct value *const *in = import->in;
    struct value *y = multiply_dequantized(import, in[0], in[1], false);
    import->out[0] = y ? y : multiply_as_numpy(import->graph, in[0], in[1]);
}

static struct value *swap_if_asked(struct import *import, struct value *x, const char *attribute)
{
    int rank = x->shape.rank;
    bool is_swapped = attribute_int(import, attribute, 0) && rank >= 2;
    return is_swapped ? build_swap_axes(import->graph, x, rank - 2, rank - 1) : x;
}

struct value *import_scaled_product(struct import *import)
{
    require_floats(import->graph, &(struct node){NODE_INPUTS(import->in[0])});
    struct value *a = swap_if_asked(import, import->in[0], "transA");
    struct value *y =
        multiply_dequantized(import, a, import->in[1], attribute_int(import, "transB", 0) != 0);
    if (!y)
        y = multiply_as_numpy(import->graph, a, swap_if_asked(import, import->in[1], "transB"));
    return scale_by(import->graph, y, attribute_float(import, "alpha", 1));
}

static void import_gemm(struct import *import)
{
    struct graph *graph = import->graph;
    graph_require(graph, dim_constant(import->dims, import->in[1]->shape.rank == 2), import->in[1],
                  NULL, "it must have rank 2");

    double beta = attribute_float(import, "beta", 1);
    struct value *y = import_scaled_product(import);
    if (import->in[2] && beta != 0)
        y = build_binary(graph, FN_ADD, y, scale_by(graph, import->in[2], beta));
    import->out[0] = y;
}

static void import_determinant(struct import *import)
{
    import->out[0] = build_determinant(import->graph, import->in[0]);
}

const struct onnx_op onnx_product_ops[] = {
    {"Det", 1, 1, import_determinant, 0},
    {"Einsum", 1, ANY_NUMBER, import_einsum, 0},
    {"Gemm", 2, 3, import_gemm, 0},
    {"MatMul", 2, 2, import_matmul, 0},
    {0},
};
